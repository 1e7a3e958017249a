#include "transport/context.hpp"

namespace spindrift::transport {

void Context::modify(const ibv_qp_attr& change, int mask) {
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? change.qp_state : state();
  if (to == IBV_QPS_ERR) {
    fail({Failure::Cause::asked});
  } else if (to == IBV_QPS_RESET) {
    has_heard_from_peer = false;
    attributes = Attributes::initial(type);
  } else {
    if (to != state()) attributes.en_sqd_async_notify = 0;
    attributes.apply(change, mask);
  }
  queues.needs_attention();
}

}  // namespace spindrift::transport
