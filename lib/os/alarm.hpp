// Descriptors that wake a poller. Watch them by their edges: nobody reads them.
#pragma once

#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/units.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace spindrift::os {

inline Descriptor create_alarm() {
  return Descriptor{check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")};
}

inline void ring(const Descriptor& alarm) { ::eventfd_write(alarm.get(), 1); }

/// Readable once, after the delay.
inline void set_timer(const Descriptor& timer, std::chrono::nanoseconds delay) {
  constexpr std::chrono::seconds second{1};
  const itimerspec once{.it_interval = {}, .it_value = {delay / second, (delay % second).count()}};
  check(::timerfd_settime(timer.get(), 0, &once, nullptr), "timerfd_settime");
}

inline Descriptor create_timer() {
  return Descriptor{check(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create")};
}

}  // namespace spindrift::os
