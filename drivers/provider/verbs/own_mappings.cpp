#include "provider/verbs/own_mappings.hpp"

#include <fcntl.h>

#include <atomic>
#include <cerrno>

#include "base/mistake.hpp"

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

void fail_as_unusable(AddressRange range, bool for_writing, bool has_on_demand) {
  const OwnMappings mappings;
  std::uint64_t first = range.start;
  mappings.for_each(range, for_writing, [&](const os::Vma& usable) { first = usable.range.end; });
  const auto [outcome, vma] = mappings.find(first);
  const char* fault =
      "is read-only; leave IBV_ACCESS_LOCAL_WRITE and remote writes out, or register writable "
      "memory";
  if (outcome != os::MemoryMap::Outcome::found) {
    fault = has_on_demand
                ? "is not mapped; check the address and the length, or give IBV_ACCESS_ON_DEMAND"
                : "is not mapped; check the address and the length";
  } else if (!vma.is_readable) {
    fault = "cannot be read, as a guard page or a GPU's memory cannot; register host memory";
  }
  fail_because(EFAULT, "of the ", range.size(), " bytes at ", in_hex(range.start), ", the one at ",
               in_hex(first), " ", fault);
}

}  // namespace spindrift::verbs
