#include "memory/own_space.hpp"

#include <atomic>
#include <cstring>

namespace spindrift::memory {
namespace {

/// Atomic among this engine's operations, which is what IBV_ATOMIC_HCA promises.
void execute_atomic(const Copy& atomic, void* target) {
  auto& original = static_cast<transport::AtomicOperands*>(atomic.local)->original;
  std::memcpy(&original, target, sizeof original);
  if (const auto result = atomic_result(atomic)) std::memcpy(target, &*result, sizeof *result);
}

}  // namespace

void copy_directly(const Copy& copy) {
  auto* theirs = reinterpret_cast<std::uint8_t*>(copy.address);
  switch (copy.kind) {
    case Copy::Kind::fetch:
      if (copy.sum != nullptr)
        return wire::copy_and_sum(copy.local, {theirs, copy.length}, *copy.sum);
      std::memcpy(copy.local, theirs, copy.length);
      break;
    case Copy::Kind::store_last:
      std::atomic_thread_fence(std::memory_order_release);
      if (copy.length == 1) {
        *theirs = *static_cast<const std::uint8_t*>(copy.local);
        break;
      }
      [[fallthrough]];
    case Copy::Kind::store: std::memcpy(theirs, copy.local, copy.length); break;
    case Copy::Kind::fetch_add:
    case Copy::Kind::compare_swap: execute_atomic(copy, theirs);
  }
}

AddressSpace::Progress OwnSpace::copy(std::span<const Copy> batch) {
  if (!is_direct_) return careful_->copy(batch);
  for (const Copy& copy : batch) copy_directly(copy);
  return {batch.size()};
}

}  // namespace spindrift::memory
