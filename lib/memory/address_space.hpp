#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/non_movable.hpp"
#include "transport/memory.hpp"

namespace spindrift::memory {

using transport::Copy;

/// One application's memory, and a way of reaching it.
class AddressSpace : public Interface {
 public:
  using Progress = transport::CopyProgress;

  /// It works as transport::Memory::copy() does. No one copy is longer than a run. It must not
  /// throw, and in the application's own process it must not allocate: a thread that holds the
  /// allocator's lock may be waiting for it to end.
  virtual Progress copy(std::span<const Copy> batch) = 0;
  virtual std::string_view method() const = 0;
  /// From now on a copy may meet memory that is not mapped, through no fault of the application's.
  virtual void expect_faults() {}
};

constexpr bool is_atomic(const Copy& copy) {
  return copy.kind == Copy::Kind::fetch_add || copy.kind == Copy::Kind::compare_swap ||
         copy.kind == Copy::Kind::atomic_write;
}

/// Returns what an atomic stores, if anything, once its `original` has been read.
inline std::optional<std::uint64_t> atomic_result(const Copy& copy) {
  const auto& operands = *static_cast<const transport::AtomicOperands*>(copy.local);
  if (copy.kind == Copy::Kind::fetch_add) return operands.original + operands.swap_or_add;
  if (operands.original == operands.compare) return operands.swap_or_add;
  return {};
}

}  // namespace spindrift::memory
