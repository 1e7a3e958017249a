#include "fabric/claims.hpp"

namespace spindrift::fabric {

Claims::Table::iterator Claims::remove(Table::iterator entry) {
  guarantees_ -= entry->second.claim.guarantee.bits_per_second();
  windows_ -= entry->second.claim.window;
  return entries_.erase(entry);
}

void Claims::note(std::uint32_t sender, const wire::Claim& claim, Instant now, Duration lifetime) {
  if (now >= next_sweep_) {
    next_sweep_ = now + lifetime / 4;
    for (auto at = entries_.begin(); at != entries_.end();)
      at = now >= at->second.lapses ? remove(at) : std::next(at);
  }
  const std::uint64_t key = std::uint64_t{sender} << 32 | claim.id;
  auto entry = entries_.find(key);
  if (claim.guarantee == BitRate{0}) {
    if (entry != entries_.end()) remove(entry);
    return;
  }
  if (entry == entries_.end()) entry = entries_.emplace(key, Entry{}).first;
  const wire::Claim before = entry->second.claim;
  guarantees_ += claim.guarantee.bits_per_second() - before.guarantee.bits_per_second();
  windows_ += claim.window - before.window;
  entry->second = {claim, now + lifetime};
}

}  // namespace spindrift::fabric
