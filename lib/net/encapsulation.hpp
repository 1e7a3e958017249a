// All that lies under a BTH on the way out. This is the one place where a packet is protected, and
// where it gets its UDP, IP and Ethernet headers.
#pragma once

#include <span>

#include "wire/frame.hpp"
#include "wire/telemetry.hpp"

namespace spindrift::net {

/// Where frames go once they are complete but for their MAC addresses.
class FrameSink : public Interface {
 public:
  virtual wire::PacketPool& pool() = 0;
  /// Returns the UDP source port that a packet which asks for `wanted` will really leave from.
  virtual std::uint16_t source_port_for(std::uint16_t wanted, bool is_v4, bool names_core) = 0;
  virtual void transmit(wire::Packet frame) = 0;
};

/// The way to one peer.
class Encapsulation {
 public:
  Encapsulation(FrameSink& sink, const wire::Envelope& envelope, wire::Checksum checksum)
      : sink_(&sink), headers_(envelope, checksum), is_v4_(envelope.destination.is_v4()) {}

  /// Returns the bytes that it adds to a packet, not counting Ethernet's header.
  std::size_t ip_overhead() const { return headers_.ip_overhead(); }

  /// `packet` runs from a BTH through the pad. A run also has room for the ICRC of each packet but
  /// its last, and may come with a sum for each.
  void send(wire::Packet packet, std::uint16_t source_port,
            std::span<const wire::CopySum> sums = {}) const {
    seal(packet, source_port, sums);
    sink_->transmit(std::move(packet));
  }
  /// Returns false if there is no buffer for it.
  bool send_with_telemetry(wire::Packet probe, std::uint16_t source_port,
                           const wire::Claim& claim) const;
  /// Makes the frame that send() would.
  void seal(wire::Packet& packet, std::uint16_t source_port,
            std::span<const wire::CopySum> sums = {}) const;

 private:
  void seal_run(wire::Packet& run, std::uint16_t source_port,
                std::span<const wire::CopySum> sums) const;

  FrameSink* sink_;
  wire::FrameTemplate headers_;
  bool is_v4_;
};

}  // namespace spindrift::net
