// What is left of the reliable queue pairs that have failed or been destroyed: enough to
// acknowledge again what they executed. An application may leave as soon as it has received, and
// its peer's request must succeed even if the ACK is lost, or the channel that carried it restarts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/units.hpp"
#include "wire/address.hpp"
#include "wire/channel_header.hpp"

namespace spindrift::engine {

class TimeWait {
 public:
  /// When it is full, a new entry replaces the oldest.
  static constexpr std::size_t capacity = 4096;

  struct Entry {
    wire::RcAck ack;  // Its source is the queue pair that has gone.
    wire::Msn msn;
    wire::AddressPair ends;
    std::uint8_t traffic_class = 0;
    Instant until{};
  };

  /// Reserves all its room, so that add() cannot fail. Pages that are never used take no memory.
  TimeWait();

  void add(const Entry& entry);
  /// Returns that queue pair's latest entry, if it has not expired.
  const Entry* find(wire::Qpn number, Instant now) const;

 private:
  // They are kept apart from the entries, so that a search reads little.
  std::vector<wire::Qpn> numbers_;
  std::vector<Entry> entries_;
  std::size_t added_ = 0;
};

}  // namespace spindrift::engine
