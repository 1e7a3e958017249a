// A command that goes on for a while waits with this, and learns from it when to end.
#pragma once

#include <poll.h>

#include <array>
#include <chrono>
#include <optional>

#include "base/units.hpp"
#include "client/connection.hpp"
#include "node/stop_signals.hpp"

namespace spindrift::diagnostics {

class Vigil {
 public:
  using Clock = std::chrono::steady_clock;

  Vigil(const client::Connection& engine, std::optional<Duration> duration)
      : engine_(engine.socket().get()),
        end_(duration ? start_ + *duration : Clock::time_point::max()) {}

  Clock::time_point start() const { return start_; }

  /// Returns false after a signal, at the end of the duration, or once the engine has gone.
  bool wait_until(Clock::time_point when) {
    const Duration left = std::max<Duration>(std::min(when, end_) - Clock::now(), {});
    const timespec limit{left / 1s, (left % 1s).count()};
    std::array<pollfd, 2> watched{{{signals_.get(), POLLIN, 0}, {engine_, POLLIN, 0}}};
    const bool was_woken = ::ppoll(watched.data(), watched.size(), &limit, nullptr) > 0;
    has_lost_engine_ = watched.back().revents != 0;
    return !was_woken && Clock::now() < end_;
  }

  /// Throws if the engine's end was the reason.
  void finish(const char* reason = "the engine has gone") const {
    if (has_lost_engine_) throw std::runtime_error(reason);
  }

 private:
  os::Descriptor signals_ = node::watch_stop_signals();
  int engine_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point end_;
  bool has_lost_engine_ = false;
};

}  // namespace spindrift::diagnostics
