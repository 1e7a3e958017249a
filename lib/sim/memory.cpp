#include "sim/memory.hpp"

#include "memory/own_space.hpp"

namespace spindrift::sim {

Memory::Progress Memory::copy(std::span<const memory::Copy> batch) {
  Progress progress;
  for (const memory::Copy& copy : batch) {
    if (random_.chance(behaviour_.lateness)) break;
    if (behaviour_.permits && !behaviour_.permits(copy)) {
      return {progress.finished, Progress::Stop::fault};
    }
    if (behaviour_.is_backed) memory::copy_directly(copy);
    ++progress.finished;
  }
  return progress;
}

}  // namespace spindrift::sim
