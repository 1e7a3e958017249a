#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "base/random.hpp"
#include "transport/memory.hpp"

namespace spindrift::memory {

struct Region {
  transport::DomainId domain{};
  std::uint64_t address = 0;  // in the application
  std::uint64_t iova = 0;     // what requests call that address
  std::uint64_t length = 0;
  unsigned access = 0;

  bool is_valid() const;
};

/// One application's registered memory. Registering only records it: nothing is pinned or mapped.
class Regions {
 public:
  /// Returns the key, which is both lkey and rkey. It is drawn at random, so that a stale or
  /// mistaken key finds nothing.
  std::uint32_t add(const Region& region, Random& random);
  std::optional<Region> remove(std::uint32_t key);
  std::size_t size() const { return regions_.size(); }

  std::optional<std::uint64_t> translate(transport::DomainId domain, const transport::Range& range,
                                         unsigned access) const;

 private:
  std::unordered_map<std::uint32_t, Region> regions_;
};

}  // namespace spindrift::memory
