#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "client/credits.hpp"

namespace spindrift::verbs {

/// As Object::within().
void require_srq(ibv_context* context, ibv_srq* srq);
/// They outlive the queue, which can be destroyed before its users once the engine has gone.
std::shared_ptr<client::Credits> credits_of(ibv_srq* srq);

}  // namespace spindrift::verbs
