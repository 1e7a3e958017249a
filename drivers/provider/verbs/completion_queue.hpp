#pragma once

#include <infiniband/verbs.h>

#include "provider/verbs/credit_index.hpp"
#include "provider/verbs/dead_engine_flusher.hpp"

namespace spindrift::verbs {

/// As Object::within().
void require_completion_queue(ibv_context* context, ibv_cq* cq);
DeadEngineFlusher::CompletionQueue& recovery_of(ibv_cq* cq);

// Polling the queue returns the entry's credits, from the first of these until the second.
void add_credits(ibv_cq* cq, CreditIndex::Entry& entry);
void remove_credits(ibv_cq* cq, CreditIndex::Entry& entry);

/// Takes a queue pair's completions out of its queues, as ConnectX does when one is reset or
/// destroyed. Programs count on not seeing the ids of requests that they have forgotten.
void remove_completions(const ibv_qp& qp);

}  // namespace spindrift::verbs
