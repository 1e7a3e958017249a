#include "net/next_hops.hpp"

#include "wire/frame.hpp"

namespace spindrift::net {
namespace {

/// Anyone can make us answer, so the entries and the waiting frames are both bounded.
constexpr std::size_t max_entries = 65536;
constexpr std::size_t max_waiting = 1024;
/// This limit lets one absent peer leave room for the others.
constexpr std::size_t max_waiting_for_one = 256;
constexpr int reviews_to_forget = 60;
constexpr int reviews_to_wait = 4;

}  // namespace

NextHops::Entry* NextHops::entry_for(const wire::AddressPair& ends) {
  if (latest_ != nullptr && latest_->first == ends) return &latest_->second;
  auto found = entries_.find(ends);
  if (found == entries_.end()) {
    if (entries_.size() == max_entries) return nullptr;
    found = entries_.emplace(ends, Entry{}).first;
  }
  latest_ = &*found;
  return &found->second;
}

const NextHop* NextHops::find(const wire::Packet& frame) {
  const wire::AddressPair ends = wire::ends_of(frame.bytes().data());
  Entry* entry = entry_for(ends);
  if (entry != nullptr) {
    entry->idle_reviews = 0;
    if (!entry->has_asked) {
      entry->hop = resolver_.find_next_hop(ends);
      entry->has_asked = true;
    }
    if (entry->hop) return &*entry->hop;
    if (waiting_ < max_waiting && entry->waiting.size() < max_waiting_for_one) {
      entry->waiting.push_back(frame);
      ++waiting_;
      return nullptr;
    }
  }
  ++dropped_;
  return nullptr;
}

std::vector<wire::Packet> NextHops::take_waiting(Entry& entry) {
  waiting_ -= entry.waiting.size();
  entry.waiting_reviews = 0;
  return std::exchange(entry.waiting, {});
}

std::vector<wire::Packet> NextHops::learn(const wire::AddressPair& ends,
                                          const std::optional<NextHop>& hop) {
  const auto found = entries_.find(ends);
  if (found == entries_.end()) return {};
  found->second.hop = hop;
  found->second.has_asked = hop.has_value();
  return hop ? take_waiting(found->second) : std::vector<wire::Packet>{};
}

void NextHops::forget_short_cuts_to(const engine::Device& device) {
  for (auto& [ends, entry] : entries_) {
    if (!entry.hop || entry.hop->local != &device) continue;
    entry.hop.reset();
    entry.has_asked = false;
  }
}

void NextHops::review(Census& census, std::size_t max_count) {
  latest_ = nullptr;
  auto at = census.next ? entries_.lower_bound(*census.next) : entries_.begin();
  for (; at != entries_.end() && max_count > 0; --max_count) {
    auto& [ends, entry] = *at;
    if (!entry.waiting.empty() && ++entry.waiting_reviews == reviews_to_wait) {
      dropped_ += take_waiting(entry).size();
    }
    if (entry.idle_reviews == 0) census.used.insert(ends);
    if (++entry.idle_reviews == reviews_to_forget) {
      at = entries_.erase(at);
    } else {
      census.known.insert(at++->first);
    }
  }
  census.next = at != entries_.end() ? std::optional{at->first} : std::nullopt;
}

}  // namespace spindrift::net
