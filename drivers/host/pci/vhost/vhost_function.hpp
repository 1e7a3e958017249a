// The card's side of a PCI function that QEMU emulates: a vhost-user-blk backend.
#pragma once

#include <memory>
#include <string>

#include "host/pci/function.hpp"
#include "os/descriptor.hpp"

namespace spindrift::pci::vhost {

struct FunctionOptions {
  std::string name;  // It begins the function's log lines.
  /// A dmadev's name, such as "dma_skeleton0". Without one, the core copies.
  std::string dma_device{};
};

/// Serves one QEMU at a time on a listening Unix stream socket. A DMA device needs DPDK to have
/// started, and to outlive the function. Throws a message for a person.
std::unique_ptr<Function> open_function(os::Descriptor listener, const FunctionOptions& options);

}  // namespace spindrift::pci::vhost
