// These functions serve processes that may outlive the launcher that forks them.
#pragma once

#include <vector>

namespace spindrift::node {

/// Leaves the user's terminal and files, so that neither waits for this process nor disturbs it.
/// Standard error stays open.
void detach(const char* name, const std::vector<int>& kept);
/// Puts /dev/null in the descriptor's place.
void silence(int descriptor);

}  // namespace spindrift::node
