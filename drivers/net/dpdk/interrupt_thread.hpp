// Closing a memif port frees what its handlers may be using, and leaves its listener installed.
// DPDK's clean-up then unmaps that listener's memory under the interrupt thread, which never ends.
#pragma once

namespace spindrift::dpdk {

void note_memif_handlers();
/// If memif has had handlers, returns once the interrupt thread has stopped for good. Call it
/// before closing such a port or DPDK, which happens only as the program ends.
void retire_interrupt_thread() noexcept;

}  // namespace spindrift::dpdk
