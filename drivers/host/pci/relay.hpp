#pragma once

#include <memory>
#include <thread>

#include "control/server.hpp"
#include "host/pci/function.hpp"

namespace spindrift::pci {

class Courier;

/// Gives a tenant's device to the host behind a function, from a thread of its own.
///
/// The control thread makes it after Server::add_listener(), and destroys it before
/// Server::remove_listener() or Server::close(). The host's programs then lose their device.
class Relay : NonMovable {
 public:
  Relay(control::Server& server, engine::Device& tenant, wire::CoreIndex core,
        std::unique_ptr<Function> function);
  ~Relay();

  /// Returns how many of the host's processes have the device open.
  std::size_t process_count() const;

 private:
  std::unique_ptr<Courier> courier_;
  std::jthread thread_;
};

}  // namespace spindrift::pci
