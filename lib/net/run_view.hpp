// The packets of a frame that has a stride, as views into its one buffer.
#pragma once

#include <algorithm>

#include "wire/frame.hpp"
#include "wire/icrc.hpp"

namespace spindrift::net {

/// How many frames this one is on the wire, and their bytes.
struct WireSize {
  std::size_t frames;
  std::size_t bytes;
};

inline WireSize wire_size_of(const wire::Packet& frame) {
  if (frame.stride() == 0) return {1, frame.size()};
  const std::size_t headers = wire::body_offset(frame.bytes().data());
  const std::size_t frames = (frame.size() - headers + frame.stride() - 1) / frame.stride();
  return {frames, frame.size() + (frames - 1) * headers};
}

class RunView {
 public:
  /// The run must be a well-formed frame, and outlive this.
  explicit RunView(const wire::Packet& run);

  /// Calls `visit` with each UDP payload.
  void for_each(auto&& visit) const {
    for (wire::ByteView rest = payloads_; !rest.empty();) {
      const wire::ByteView payload = rest.first(std::min(stride_, rest.size()));
      rest = rest.subspan(payload.size());
      visit(payload);
    }
  }

  /// Returns whether the payload is a channel's packet with the right ICRC.
  bool is_sound_channel_packet(wire::ByteView payload) const;
  /// Returns the payload as a frame of its own, or none if the pool has run out.
  wire::Packet cut_out(wire::PacketPool& pool, wire::ByteView payload) const;

 private:
  const std::uint8_t* ip_header() const {
    return headers_.data() + wire::link_header_size(headers_.data());
  }

  wire::ByteView headers_;
  wire::ByteView payloads_;
  std::size_t stride_;
  wire::IcrcPrefix of_full_packet_;
};

}  // namespace spindrift::net
