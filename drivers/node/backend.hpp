#pragma once

#include <vector>

#include "control/server.hpp"
#include "fabric/fabric.hpp"
#include "monitor/subject.hpp"
#include "runtime/core_runtime.hpp"

namespace spindrift::node {

/// What a node's devices are attached to: the host's interfaces, a lab, or the port of `perf`. Its
/// constructor starts DPDK and opens the ports.
class Backend : public Interface {
 public:
  struct Shape {
    std::size_t cores = 1;
    engine::BufferLimits limits = engine::BufferLimits::growing();
    runtime::Idle idle = runtime::Idle::sleep;
  };

  // A node asks for these when it is built.

  virtual Shape shape() const { return {}; }
  virtual void add_devices(runtime::CoreRuntime& runtime) = 0;
  virtual std::vector<net::PortPoller*> pollers() = 0;
  /// Returns the CPUs that a core may run on, or none to leave that as it is.
  virtual std::vector<unsigned> cpus_for(std::size_t /*core*/) const { return {}; }

  // These are for a node that serves applications, on its control thread.

  /// Has the server watch whatever else needs the control thread.
  virtual void attach(control::Server& /*server*/) {}
  /// It may keep all three until the cores have stopped.
  virtual void start_tenants(control::Server& /*server*/, monitor::CounterBoard& /*board*/,
                             monitor::Subjects& /*subjects*/) {}
  /// Ends whatever of theirs uses the server, which is about to close.
  virtual void stop_tenants() {}
  /// Adds what only the port knows of a device.
  virtual void complete(engine::Device& /*device*/, monitor::Subject& /*subject*/) {}
  /// The fabric belongs to the first core, and only a lab has one.
  virtual const fabric::Fabric* fabric() const { return nullptr; }
  /// Returns the longest that a frame is known to take.
  virtual Duration delay() const { return {}; }
  /// An engine in process calls this on its core, after a context's close and at exit.
  virtual void release_unused(const std::vector<bool>& /*is_device_in_use*/) {}
  /// This is the last call in the child of a fork, which must not keep the ports.
  virtual void forsake() noexcept {}
};

}  // namespace spindrift::node
