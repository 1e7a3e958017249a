#pragma once

#include "os/memory_map.hpp"

namespace spindrift::verbs {

/// Looks up this process's mappings, at a cost that does not grow with their number. It allocates
/// nothing, and needs no /proc.
class OwnMappings {
 public:
  OwnMappings();

  os::MemoryMap::Lookup find(std::uint64_t address) const;

  /// Visits each mapping that the range lies in. Returns false if this process may not read, or if
  /// asked write, every byte. Where nothing can be found out it says yes, and visits a mapping that
  /// is the rest of the range.
  bool for_each(AddressRange range, bool for_writing, auto&& visit) const {
    using Outcome = os::MemoryMap::Outcome;
    while (!range.empty()) {
      auto [outcome, vma] = find(range.start);
      if (outcome == Outcome::unknown) vma = {range, true, true, false, true};
      if (outcome == Outcome::unmapped || !vma.is_readable || (for_writing && !vma.is_writable))
        return false;
      visit(vma);
      range.start = vma.range.end;
    }
    return true;
  }

 private:
  os::MemoryMap map_;
};

/// Throws EFAULT for a range that for_each() has turned down, and says which byte is at fault.
[[noreturn]] void fail_as_unusable(AddressRange range, bool for_writing, bool has_on_demand = true);

}  // namespace spindrift::verbs
