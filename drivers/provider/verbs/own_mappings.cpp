#include "provider/verbs/own_mappings.hpp"

#include <fcntl.h>

#include <atomic>

namespace spindrift::verbs {

OwnMappings::OwnMappings()
    : map_(os::Descriptor{::open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)}) {}

os::MemoryMap::Lookup OwnMappings::find(std::uint64_t address) const {
  // A probe touches a page, so on an older kernel a short map is read instead.
  constexpr std::size_t lines_of_a_short_map = 400;
  static std::atomic<bool> is_long = false;
  os::MemoryMap::Lookup found = map_.query(address);
  const auto is_unknown = [&] { return found.outcome == os::MemoryMap::Outcome::unknown; };
  if (is_unknown() && map_ && !is_long) {
    found = map_.scan(address, lines_of_a_short_map);
    if (is_unknown()) is_long = true;
  }
  if (is_unknown()) found = os::probe_own_mapping(address);
  return is_unknown() ? map_.scan(address) : found;
}

}  // namespace spindrift::verbs
