// A process may have several copies of libibverbs, of different releases, since each Python wheel
// carries its own under another name.
#pragma once

namespace spindrift::verbs {

/// Makes the provider known to each loaded copy that it has not met, or says why it cannot.
void register_with_libraries();

}  // namespace spindrift::verbs
