#include "net/dpdk/interrupt_thread.hpp"

#include <rte_interrupts.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <memory>

namespace spindrift::dpdk {
namespace {

std::atomic<bool> must_retire = false;
std::atomic<bool> has_retired = false;

[[noreturn]] void sleep_for_ever(void* /*argument*/) {
  has_retired = true;
  has_retired.notify_all();
  for (;;) ::pause();
}

}  // namespace

void note_memif_handlers() { must_retire = true; }

void retire_interrupt_thread() noexcept {
  if (!must_retire || has_retired) return;
  // An alarm would be simpler, but DPDK's clean-up may wait for one that is running.
  const std::unique_ptr<rte_intr_handle, decltype(&rte_intr_instance_free)> source{
      rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE), rte_intr_instance_free};
  // The descriptor is readable from the start. It stays open, because DPDK knows it by its number.
  if (source && rte_intr_type_set(source.get(), RTE_INTR_HANDLE_EXT) == 0 &&
      rte_intr_fd_set(source.get(), ::eventfd(1, EFD_CLOEXEC)) == 0 &&
      rte_intr_callback_register(source.get(), sleep_for_ever, nullptr) == 0) {
    has_retired.wait(false);
  }
}

}  // namespace spindrift::dpdk
