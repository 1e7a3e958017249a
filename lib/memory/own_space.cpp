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

AddressSpace::Progress OwnSpace::copy(std::span<const Copy> batch) {
  if (!is_direct_) return careful_->copy(batch);
  for (const Copy& copy : batch) {
    void* theirs = reinterpret_cast<void*>(copy.address);
    switch (copy.kind) {
      case Copy::Kind::fetch: std::memcpy(copy.local, theirs, copy.length); break;
      case Copy::Kind::store_last:
        std::atomic_thread_fence(std::memory_order_release);
        [[fallthrough]];
      case Copy::Kind::store: std::memcpy(theirs, copy.local, copy.length); break;
      case Copy::Kind::fetch_add:
      case Copy::Kind::compare_swap: execute_atomic(copy, theirs);
    }
  }
  return {batch.size()};
}

}  // namespace spindrift::memory
