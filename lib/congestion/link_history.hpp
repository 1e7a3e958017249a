#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "congestion/controller.hpp"

namespace spindrift::congestion {

/// The history keeps the latest report from each link. Counters mean something only against the
/// same link's, and a sprayed channel hears from many.
template <class Extra>
class LinkHistory {
 public:
  struct Entry {
    wire::Hop hop;
    Extra extra{};
  };
  /// An interval lies between two reports.
  struct Interval {
    Duration length;
    BitRate sent;
    Bytes standing_queue;
    Extra& extra;
  };

  /// Gives nothing for a link's first report, or for one that a later one has overtaken.
  std::optional<Interval> advance(const wire::Hop& hop) {
    const auto entry = std::ranges::find(entries_, hop.link, [](auto& at) { return at.hop.link; });
    if (entry == entries_.end()) {
      if (entries_.size() == max_links) entries_.erase(entries_.begin());
      entries_.push_back({hop});
      return {};
    }
    const Duration length = hop.time - entry->hop.time;
    // Further apart, the count of bytes may have wrapped, or the switch has restarted.
    const bool is_comparable = hop.rate.bytes_in(std::chrono::abs(length)) < 0x1p31;
    if (is_comparable && length <= Duration{}) return {};
    const wire::Hop before = std::exchange(entry->hop, hop);
    if (!is_comparable) return {};
    return Interval{length, BitRate::of(hop.bytes_sent - before.bytes_sent, length),
                    std::min(hop.queue, before.queue), entry->extra};
  }

 private:
  static constexpr std::size_t max_links = 256;

  std::vector<Entry> entries_;
};

}  // namespace spindrift::congestion
