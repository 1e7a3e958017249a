#pragma once

#include <csignal>

#include "base/non_movable.hpp"

namespace spindrift::os {

/// Blocks every signal in this thread while it lives. Threads inherit their mask, so one that is
/// started meanwhile gets none of the application's.
class BlockedSignals : NonMovable {
 public:
  BlockedSignals() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &original_);
  }
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &original_, nullptr); }

 private:
  sigset_t original_{};
};

}  // namespace spindrift::os
