// What an engine inside an application runs on.
#pragma once

#include <memory>

#include "control/server.hpp"
#include "node/in_process_directory.hpp"

namespace spindrift::node {

class Backend : public Interface {
 public:
  /// It has one core, and the devices.
  virtual runtime::CoreRuntime& runtime() = 0;
  virtual std::vector<net::PortPoller*> pollers() = 0;
  virtual void add_watches(control::Server& /*server*/) {}
  virtual const fabric::Fabric* fabric() const { return nullptr; }
  /// The longest that is known.
  virtual Duration delay() const { return {}; }

  /// After a context's close, and at exit. It may give up the devices that are not in use.
  virtual void settle(const std::vector<bool>& /*is_in_use*/) {}
  /// The last call in the child of a fork.
  virtual void forsake() noexcept {}
};

// These start DPDK, which makes a directory in `scratch`.
std::unique_ptr<Backend> join_lab(const InProcessDirectory& shared,
                                  const std::filesystem::path& scratch);
/// Throws EBUSY, without starting DPDK, if another process holds one of them.
std::unique_ptr<Backend> take_interfaces(const InProcessDirectory& shared,
                                         const std::filesystem::path& scratch);

}  // namespace spindrift::node
