// The one builder of a running engine. A daemon, a lab, the engine that `run` starts, an engine
// inside an application and `perf` differ only in their backend and in who polls.
#pragma once

#include "node/backend.hpp"

namespace spindrift::node {

class Node : NonMovable {
 public:
  /// The backend must outlive it.
  explicit Node(Backend& backend);

  Backend& backend() const { return backend_; }
  runtime::CoreRuntime& runtime() { return runtime_; }
  engine::Engine& engine() { return runtime_.engine(); }
  /// Returns the counters of a lab's fabric, or null.
  const fabric::Counters* fabric_counters() const;

  /// Each core polls on a thread of its own for as long as the result lives.
  runtime::CoreRuntime::Threads start();

 private:
  Backend& backend_;
  Backend::Shape shape_;
  runtime::CoreRuntime runtime_;
  std::vector<std::vector<unsigned>> cpus_;  // by core
};

}  // namespace spindrift::node
