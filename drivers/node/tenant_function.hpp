// The PCI function through which a tenant serves a host or a virtual machine.
#pragma once

#include <memory>
#include <optional>

#include "host/pci/relay.hpp"
#include "node/function_socket.hpp"

namespace spindrift::node {

class TenantFunction : NonMovable {
 public:
  /// Does all that can fail for a reason in the settings. A DMA device that another function is
  /// about to give up is not opened until start().
  TenantFunction(const TenantSettings& settings, bool must_wait_for_dma_device);

  /// Serves the host from that core. The server must have the tenant's listener until this ends.
  void start(control::Server& server, engine::Device& tenant, wire::CoreIndex core);

  /// It has one once it has started.
  std::optional<wire::CoreIndex> core() const { return core_; }
  /// Returns how many of the host's processes have the device open.
  std::size_t process_count() const { return relay_ ? relay_->process_count() : 0; }
  const FunctionSocket& socket() const { return socket_; }

 private:
  void open();

  TenantSettings settings_;
  FunctionSocket socket_;
  std::unique_ptr<pci::Function> function_;  // The relay takes it over.
  std::optional<wire::CoreIndex> core_;
  std::optional<pci::Relay> relay_;
};

/// Returns whether a function that was made for the one serves the other too. The old user of a
/// socket may be connected to it, so another user or group takes a new function.
bool has_same_function(const TenantSettings& running, const TenantSettings& next);

}  // namespace spindrift::node
