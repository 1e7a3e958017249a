#pragma once

#include <chrono>

#include "runtime/core_runtime.hpp"

namespace spindrift::runtime {

/// An engine that is about to end still owes its peers the ACKs of what its applications received.
/// This tells the control thread how long to keep the cores at work for those.
class Linger {
 public:
  static constexpr Duration min_time = 250ms;

  /// The limit allows for a few resends on the longest path, and for `more`.
  explicit Linger(CoreRuntime& runtime, Duration more = {});

  Duration limit() const { return limit_; }
  bool has_expired() const { return std::chrono::steady_clock::now() - start_ >= limit_; }
  /// Runs a burst on each core. Returns whether all are idle, and their peers have acknowledged all
  /// that they have sent. Each core also asks `is_port_empty`.
  bool is_drained(const std::function<bool()>& is_port_empty = [] { return true; }) const;

 private:
  CoreRuntime& runtime_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Duration limit_;
};

}  // namespace spindrift::runtime
