#include "net/dpdk/memif_gate.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "base/units.hpp"

namespace spindrift::dpdk {
namespace {

std::mutex gates_mutex;
std::vector<const MemifGate*> gates;

/// Has the effect of a fence in every thread.
void fence_all_threads() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (::syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
      ::syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0) {
    return;
  }
  // A sandbox may refuse the call. No processor keeps a store to itself for this long.
  std::this_thread::sleep_for(1ms);
}

}  // namespace

MemifGate::MemifGate() {
  const std::lock_guard lock{gates_mutex};
  gates.push_back(this);
}

MemifGate::~MemifGate() {
  const std::lock_guard lock{gates_mutex};
  std::erase(gates, this);
}

MemifGate::Closure::Closure() : lock_(gates_mutex) {
  are_closed = true;
  fence_all_threads();
  for (const MemifGate* gate : gates) {
    while (gate->is_in_burst_.load(std::memory_order_acquire)) std::this_thread::sleep_for(10us);
  }
}

}  // namespace spindrift::dpdk
