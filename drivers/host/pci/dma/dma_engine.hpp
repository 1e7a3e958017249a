// A copy engine on rte_dmadev.
#pragma once

#include <memory>
#include <string>

#include "memory/copy_engine.hpp"

namespace spindrift::pci {

/// Takes the DMA device of that name, and makes it first if the name is of DPDK's skeleton driver.
/// A transfer's two addresses go to the device as they are, so it must share this process's virtual
/// addresses. DPDK must outlive the engine. Throws a message for a person.
std::unique_ptr<memory::CopyEngine> open_dma_engine(const std::string& name);

}  // namespace spindrift::pci
