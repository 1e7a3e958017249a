#include "memory/regions.hpp"

#include <infiniband/verbs.h>

namespace spindrift::memory {

bool Region::is_valid() const {
  const bool peer_may_store = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  return address + length >= address && iova + length >= iova &&
         (!peer_may_store || (access & IBV_ACCESS_LOCAL_WRITE) != 0);
}

std::uint32_t Regions::add(const Region& region, Random& random) {
  for (;;) {
    const std::uint32_t key = random.next32();
    if (key != 0 && key != ~0U && regions_.try_emplace(key, region).second) return key;
  }
}

std::optional<Region> Regions::remove(std::uint32_t key) {
  const auto removed = regions_.extract(key);
  if (removed.empty()) return {};
  return removed.mapped();
}

std::optional<std::uint64_t> Regions::translate(transport::DomainId domain,
                                                const transport::Range& range,
                                                unsigned access) const {
  const auto found = regions_.find(range.key);
  if (found == regions_.end()) return {};
  const Region& region = found->second;
  const std::uint64_t offset = range.address - region.iova;  // huge if it lies below
  if (region.domain != domain || (region.access & access) != access || offset > region.length ||
      range.length > region.length - offset) {
    return {};
  }
  return region.address + offset;
}

}  // namespace spindrift::memory
