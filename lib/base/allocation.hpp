// For the packet path, which has to outlive a want of memory. It makes room before it changes any
// state, and without room it drops the packet or puts the work off.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <vector>

#include "base/units.hpp"

namespace spindrift {

/// How long work that has found no memory is put off.
inline constexpr Duration allocation_retry = 1ms;

/// Returns whether the step had memory. A step that has none must leave its state consistent.
bool try_allocating(auto&& step) {
  try {
    step();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

bool try_allocating(std::uint64_t& failures, auto&& step) {
  if (try_allocating(step)) return true;
  ++failures;
  return false;
}

namespace detail {

[[gnu::noinline]] bool enlarge(auto& container, std::size_t more, std::uint64_t& failures) {
  return try_allocating(failures, [&] { container.reserve(container.size() + more); });
}

/// A vector reserves only what it is asked for, and would be copied for each element.
template <class T>
[[gnu::noinline]] bool enlarge(std::vector<T>& vector, std::size_t more, std::uint64_t& failures) {
  return try_allocating(
      failures, [&] { vector.reserve(std::max(2 * vector.capacity(), vector.size() + more)); });
}

bool has_room(const auto& container, std::size_t more) {
  return container.size() + more <= container.capacity();
}

/// In addresses, which spares the divisions that a vector's size and capacity cost.
template <class T>
bool has_room(const std::vector<T>& vector, std::size_t more) {
  const auto address = [&](std::size_t index) {
    return reinterpret_cast<std::uintptr_t>(vector.data() + index);
  };
  return address(vector.capacity()) - address(vector.size()) >= more * sizeof(T);
}

}  // namespace detail

/// Returns whether so many more elements can now be added without an allocation.
[[gnu::always_inline]] inline bool make_room(auto& container, std::size_t more,
                                             std::uint64_t& failures) {
  if (detail::has_room(container, more)) [[likely]]
    return true;
  return detail::enlarge(container, more, failures);
}

}  // namespace spindrift
