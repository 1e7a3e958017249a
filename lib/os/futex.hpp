// Waiting for a word to change. std::atomic::wait yields first, which gives a whole time slice to
// a thread that spins, and it has no timeout.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

#include "base/units.hpp"

namespace spindrift::os {

/// Sleeps if the word has this value, for up to the timeout. It may return early.
inline void wait_while(const std::atomic<std::uint32_t>& word, std::uint32_t value,
                       Duration timeout = 1h) {
  const timespec limit{timeout / 1s, (timeout % 1s).count()};
  ::syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, &limit, nullptr, 0);
}

inline void wake_all(const std::atomic<std::uint32_t>& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace spindrift::os
