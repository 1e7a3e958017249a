// The vendor-class MAD with which two engines set up a channel. See doc/protocol.md.
#pragma once

#include <cstdint>
#include <optional>

#include "wire/channel_header.hpp"
#include "wire/segment.hpp"
#include "wire/steering.hpp"

namespace spindrift::wire {

inline constexpr std::uint8_t channel_version = 2;

struct Greeting {
  enum class Kind : std::uint8_t { hello = 1, welcome = 2 };

  Kind kind = Kind::hello;
  std::uint8_t oldest_version = channel_version;
  std::uint8_t newest_version = channel_version;
  std::uint8_t traffic_class = 0;
  std::uint16_t frame_limit = 0;  // the largest IP packet that the sender takes
  ChannelId channel{};
  std::uint32_t nonce = 0;
  std::uint32_t echoed_nonce = 0;  // in a welcome, the hello's
  std::uint8_t core_bits = wire::core_bits;
  CoreIndex source_core = 0;
  CoreIndex destination_core = 0;
  bool returns_telemetry = true;
  bool takes_srd = true;
  bool takes_runs = false;   // even if nothing on the way has cut them up
  Duration max_ack_delay{};  // beyond the few microseconds that any receiver may take
};

/// Fills an empty packet, from the BTH on.
void write_greeting(Packet& packet, const Greeting& greeting);
/// Gives nothing for any other packet.
std::optional<Greeting> parse_greeting(const Segment& segment);

}  // namespace spindrift::wire
