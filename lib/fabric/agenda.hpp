#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/units.hpp"

namespace spindrift::fabric {

/// Events by their time. Those that are due together stay in line.
template <class Event>
class Agenda {
 public:
  bool empty() const { return heap_.empty(); }
  std::size_t size() const { return heap_.size(); }
  Instant next() const { return heap_.empty() ? never : heap_.front().due; }

  void reserve(std::size_t count) {
    if (count > heap_.capacity()) heap_.reserve(std::max(count, 2 * heap_.capacity()));
  }
  std::size_t capacity() const { return heap_.capacity(); }

  void add(Instant due, Event event) {
    heap_.push_back({due, added_++, std::move(event)});
    std::ranges::push_heap(heap_, is_later);
  }

  Event take() {
    std::ranges::pop_heap(heap_, is_later);
    Event event = std::move(heap_.back().event);
    heap_.pop_back();
    return event;
  }

 private:
  struct Entry {
    Instant due;
    std::uint64_t order;
    Event event;
  };

  static constexpr auto is_later = [](const Entry& a, const Entry& b) {
    return a.due != b.due ? a.due > b.due : a.order > b.order;
  };

  std::vector<Entry> heap_;
  std::uint64_t added_ = 0;
};

}  // namespace spindrift::fabric
