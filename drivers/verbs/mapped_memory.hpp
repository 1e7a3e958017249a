#pragma once

#include <cstddef>
#include <cstdint>

namespace spindrift::verbs {

/// Whether this process may read, and if asked write, every byte of a range. It looks at the
/// process's map and touches no page. Without /proc it says yes, and a bad range fails on use.
bool is_mapped(std::uintptr_t address, std::size_t length, bool writable);

}  // namespace spindrift::verbs
