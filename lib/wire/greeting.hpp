// Two engines set up a channel with this vendor-class MAD. See doc/protocol.md.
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
  std::uint16_t frame_limit = 0;  // The sender takes no larger IP packet.
  ChannelId channel{};
  std::uint32_t nonce = 0;
  std::uint32_t echoed_nonce = 0;  // A welcome has the hello's nonce here.
  std::uint8_t core_bits = wire::core_bits;
  CoreIndex source_core = 0;
  CoreIndex destination_core = 0;
  bool returns_telemetry = true;
  bool takes_srd = true;
  bool takes_runs = false;  // It takes them even if nothing on the way has cut them up.
  /// This comes on top of the few microseconds that any receiver may take.
  Duration max_ack_delay{};
};

/// Fills an empty packet, from the BTH on.
void write_greeting(Packet& packet, const Greeting& greeting);
/// Gives nothing for any other packet.
std::optional<Greeting> parse_greeting(const Segment& segment);

}  // namespace spindrift::wire
