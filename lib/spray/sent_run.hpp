#pragma once

#include <cstdint>
#include <optional>

#include "sched/tx_scheduler.hpp"
#include "spray/paths.hpp"
#include "spray/sequence.hpp"
#include "wire/channel_header.hpp"
#include "wire/icrc.hpp"

namespace spindrift::spray {

class Flow;

/// What a packet of that size, from its BTH through its pad, costs the window. It comes to about
/// its length on an Ethernet line.
constexpr std::uint32_t charge_for_packet(std::size_t size) {
  constexpr std::size_t headers_in_any_charge = 28;
  return static_cast<std::uint32_t>(sched::charge_for(size - headers_in_any_charge));
}

/// Consecutive packets of one flow that left together, on one path, and have fared alike so far. On
/// a port that sends frames it is always one packet.
struct SentRun {
  enum class State : std::uint8_t { in_flight, lost, acknowledged };

  wire::Packet buffer{};               // none for a tombstone, or once acknowledged
  const std::uint8_t* body = nullptr;  // the first packet's BTH, in that buffer
  const Flow* flow = nullptr;
  Transmission transmission{};  // of its first packet
  Instant sent_at{};
  Instant overtaken_at = never;
  std::optional<wire::RcAck> rc_ack{};
  wire::Psn first_psn{};  // these two span the whole run that it was part of
  wire::Psn last_psn{};
  wire::Qpn source{};
  std::uint32_t order = 0;   // of its first packet; each of the others follows the one before
  std::uint32_t charge = 0;  // 0 if exempt from the window
  std::uint32_t held = 0;    // of the budget
  std::uint16_t stride = 0;
  std::uint16_t last_size = 0;    // from the BTH through the pad
  std::uint8_t headers_size = 0;  // as they lie in the buffer
  std::uint8_t count = 0;
  PathIndex path = 0;
  std::uint8_t sends = 0;
  State state = State::lost;
  bool marked = false;
  bool is_remnant = false;  // the rest of its transmission has arrived, so its path is alive

  /// Of its first packet, without its headers.
  wire::ByteView contents() const {
    return {body + headers_size,
            (count > 1 ? stride - wire::icrc_size : std::size_t{last_size}) - headers_size};
  }
};

}  // namespace spindrift::spray
