#include "sim/memory.hpp"

#include <cstring>

namespace spindrift::sim {

Memory::Progress Memory::copy(std::span<const memory::Copy> batch) {
  Progress progress;
  for (const memory::Copy& copy : batch) {
    if (random_.chance(behaviour_.lateness)) break;
    if (behaviour_.permits && !behaviour_.permits(copy)) {
      return {progress.finished, Progress::Stop::fault};
    }
    void* application = reinterpret_cast<void*>(copy.address);
    if (memory::is_atomic(copy)) {
      auto& operands = *static_cast<transport::AtomicOperands*>(copy.local);
      std::memcpy(&operands.original, application, copy.length);
      if (const auto result = memory::atomic_result(copy)) {
        std::memcpy(application, &*result, copy.length);
      }
    } else if (copy.kind == memory::Copy::Kind::fetch) {
      std::memcpy(copy.local, application, copy.length);
    } else {
      std::memcpy(application, copy.local, copy.length);
    }
    ++progress.finished;
  }
  return progress;
}

}  // namespace spindrift::sim
