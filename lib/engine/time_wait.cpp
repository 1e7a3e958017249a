#include "engine/time_wait.hpp"

namespace spindrift::engine {

TimeWait::TimeWait() {
  numbers_.reserve(capacity);
  entries_.reserve(capacity);
}

void TimeWait::add(const Entry& entry) {
  if (added_ < capacity) {
    numbers_.emplace_back();
    entries_.emplace_back();
  }
  numbers_[added_ % capacity] = entry.ack.source;
  entries_[added_++ % capacity] = entry;
}

const TimeWait::Entry* TimeWait::find(wire::Qpn number, Instant now) const {
  for (std::size_t age = 1; age <= numbers_.size(); ++age) {
    const std::size_t index = (added_ - age) % capacity;
    if (numbers_[index] == number) return now < entries_[index].until ? &entries_[index] : nullptr;
  }
  return nullptr;
}

}  // namespace spindrift::engine
