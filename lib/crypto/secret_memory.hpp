// Keys lie only in memory that core dumps leave out, and that is wiped when it is freed. So a
// program with an engine inside it still dumps as usual.
#pragma once

#include <cstddef>
#include <new>

#include "base/non_movable.hpp"

namespace spindrift::crypto {

/// Any thread may call these two, but they take a lock. The first throws std::bad_alloc.
void* allocate_secret(std::size_t size, std::size_t alignment);
void free_secret(void* memory, std::size_t size, std::size_t alignment) noexcept;

/// An object of a class that derives from this is in secret memory if it was made with `new`.
struct Secret {
  static constexpr std::size_t alignment = 64;

  // NOLINTBEGIN(misc-new-delete-overloads): only the sized deletes can wipe
  static void* operator new(std::size_t size) { return allocate_secret(size, alignment); }
  static void operator delete(void* memory, std::size_t size) {
    free_secret(memory, size, alignment);
  }
  // NOLINTEND(misc-new-delete-overloads)
};

/// Its destructor wipes the stack that calls from this scope have used, and left keys in.
struct StackWiper : NonMovable {
  StackWiper() = default;
  [[gnu::noinline]] ~StackWiper();
};

}  // namespace spindrift::crypto
