#pragma once

#include <functional>

#include "base/random.hpp"
#include "memory/address_space.hpp"

namespace spindrift::sim {

struct MemoryBehaviour {
  /// The chance, before each copy, that the rest of the batch is left for later.
  double lateness = 0;
  /// Sees each copy just before it is made, and returns false to make it fault.
  std::function<bool(const memory::Copy&)> permits{};
  /// Otherwise its addresses are only numbers, and no byte is copied.
  bool is_backed = true;
};

/// A simulated application's memory, which is simply this process's.
class Memory final : public memory::AddressSpace {
 public:
  Memory(const MemoryBehaviour& behaviour, std::uint64_t seed)
      : behaviour_(behaviour), random_(seed) {}

  Progress copy(std::span<const memory::Copy> batch) override;
  std::string_view method() const override { return "simulated"; }

 private:
  const MemoryBehaviour& behaviour_;
  Random random_;
};

}  // namespace spindrift::sim
