#pragma once

#include <new>
#include <thread>

#include "base/non_movable.hpp"

namespace spindrift::sim {

/// While this lives, running out of memory ends the program with one line and status 1: when an
/// allocation fails, and just before the kernel would kill it. Nothing is unwound, because
/// destructors allocate too, and an engine that took the failure for a lost packet would falsify
/// the results.
class MemoryGuard : NonMovable {
 public:
  MemoryGuard();
  ~MemoryGuard() { std::set_new_handler(old_handler_); }

 private:
  std::new_handler old_handler_;
  std::jthread watcher_;
};

}  // namespace spindrift::sim
