#pragma once

#include <infiniband/verbs.h>

#include "verbs/executor.hpp"

namespace spindrift::verbs {

Executor::CompletionQueue& estate_of(ibv_cq* cq);

/// Takes a queue pair's completions out of its queues, as ConnectX does when one is reset or
/// destroyed. Programs count on not seeing the ids of requests that they have forgotten.
void remove_completions(const ibv_qp& qp);

}  // namespace spindrift::verbs
