// A stretch is what RC receives: consecutive bytes of one message, under the headers of the first
// of them. That is a plain packet, a record, or the records of a run gathered again.
#pragma once

#include <cstdint>
#include <span>

#include "wire/segment.hpp"

namespace spindrift::wire {

/// A run has no more packets than Linux 6.1 takes in one call.
inline constexpr std::size_t max_run_packets = 64;
/// One UDP datagram holds this much over either version of IP.
inline constexpr std::size_t max_run_size = 65000;

/// A piece is a view of one packet's part of a payload.
struct Piece {
  std::uint8_t* data;
  std::uint32_t size;
  CopySum* sum;  // A copy into the piece may leave a sum here, if that comes cheaply.

  /// Makes a piece of a packet that has arrived, which is then only read.
  static Piece of(ByteView bytes) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
    return {const_cast<std::uint8_t*>(bytes.data()), static_cast<std::uint32_t>(bytes.size()),
            nullptr};
  }
};

struct Stretch : Headers {
  OpcodeInfo info{};          // Its position is that of the whole stretch.
  bool is_plain = false;      // A plain packet is held to RC's rules for a packet's size.
  std::uint32_t offset = 0;   // The first byte lies here within its PSN.
  std::uint32_t size = 0;     // The pieces add up to this.
  std::span<Piece> pieces{};  // No piece is empty, unless it is the only one.
  std::span<const Packet> buffers{};

  /// Returns how many PSNs end within it, where each holds 2 to the power of `mtu_log` bytes.
  std::uint32_t psns(unsigned mtu_log) const {
    const std::uint32_t end = offset + size;
    if (!info.position.last) return end >> mtu_log;
    return end == 0 ? 1 : ((end - 1) >> mtu_log) + 1;
  }
  /// Returns how far it reaches into a PSN that it does not finish.
  std::uint16_t remainder(unsigned mtu_log) const {
    return static_cast<std::uint16_t>(info.position.last ? 0 : (offset + size) % (1U << mtu_log));
  }

  enum class Place : std::uint8_t { behind, here, ahead };
  /// Returns where it lies for a receiver that has the first `held` bytes of PSN `next`. A sender
  /// that has gone back cuts its messages anew, so a stretch may begin behind that point and end
  /// beyond it. It then loses the bytes that are behind.
  Place align_to(Psn next, std::uint32_t held, unsigned mtu_log) {
    if (bth.psn == next && offset == held) return Place::here;
    return trim_to(next, held, mtu_log);
  }

 private:
  Place trim_to(Psn next, std::uint32_t held, unsigned mtu_log);
};

/// This presents a plain packet as a stretch.
class PlainStretch : public Stretch, NonMovable {
 public:
  /// The segment lies in `frame`.
  PlainStretch(const Segment& segment, const Packet& frame)
      : Stretch{static_cast<const Headers&>(segment)}, piece_(Piece::of(segment.payload)) {
    info = segment.info();
    is_plain = true;
    size = piece_.size;
    pieces = {&piece_, 1};
    buffers = {&frame, 1};
  }

 private:
  Piece piece_;
};

}  // namespace spindrift::wire
