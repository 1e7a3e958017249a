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
  /// The oldest gives way to one more.
  static constexpr std::size_t capacity = 4096;

  struct Entry {
    wire::RcAck ack;  // its source is the queue pair that has gone
    wire::Msn msn;
    wire::AddressPair ends;
    std::uint8_t traffic_class = 0;
    Instant until{};
  };

  /// Reserves all its room, so that add() cannot fail. Pages that are never used take no memory.
  TimeWait();

  void add(const Entry& entry);
  /// The latest of that queue pair, if it has not expired.
  const Entry* find(wire::Qpn number, Instant now) const;

 private:
  std::vector<wire::Qpn> numbers_;  // apart, so that a search reads little
  std::vector<Entry> entries_;
  std::size_t added_ = 0;
};

}  // namespace spindrift::engine
