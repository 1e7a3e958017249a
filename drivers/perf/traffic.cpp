#include "perf/traffic.hpp"

#include <fcntl.h>

#include <algorithm>

#include "host/process/process_space.hpp"
#include "memory/own_space.hpp"

namespace spindrift::perf {

std::unique_ptr<memory::AddressSpace> Plan::reach_memory() const {
  if (!settings.copies_by_system_call) return std::make_unique<memory::OwnSpace>(nullptr);
  static std::uint8_t guard = 0;
  return std::make_unique<host::ProcessSpace>(
      host::ProcessSpace::ByPid{::getpid(), reinterpret_cast<std::uintptr_t>(&guard)},
      host::ProcessFiles{os::Descriptor{::open("/proc/self/mem", O_RDWR | O_CLOEXEC)}});
}

Buffers::Buffers(std::size_t size) : mapping_(os::Mapping::anonymous(size)) {
  // Untouched pages all map the kernel's one page of zeros, which is always in the cache.
  std::ranges::fill(bytes(), 0);
}

}  // namespace spindrift::perf
