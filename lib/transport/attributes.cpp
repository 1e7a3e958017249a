#include "transport/attributes.hpp"

#include <algorithm>

#include "wire/segment.hpp"

namespace spindrift::transport {
namespace {

void copy_fields(const auto& from, auto& to, int mask) {
  const auto take = [mask](int attribute, auto value, auto& field) {
    if ((mask & attribute) != 0) field = value;
  };
  if ((mask & IBV_QP_STATE) != 0) to.qp_state = from.qp_state;
  if ((mask & IBV_QP_PATH_MTU) != 0) to.path_mtu = from.path_mtu;
  take(IBV_QP_EN_SQD_ASYNC_NOTIFY, from.en_sqd_async_notify, to.en_sqd_async_notify);
  take(IBV_QP_ACCESS_FLAGS, from.qp_access_flags, to.qp_access_flags);
  take(IBV_QP_QKEY, from.qkey, to.qkey);
  take(IBV_QP_PORT, from.port_num, to.port_num);
  take(IBV_QP_AV, from.ah_attr, to.ah_attr);
  take(IBV_QP_TIMEOUT, from.timeout, to.timeout);
  take(IBV_QP_RETRY_CNT, from.retry_cnt, to.retry_cnt);
  take(IBV_QP_RNR_RETRY, from.rnr_retry, to.rnr_retry);
  take(IBV_QP_RQ_PSN, from.rq_psn, to.rq_psn);
  take(IBV_QP_SQ_PSN, from.sq_psn, to.sq_psn);
  take(IBV_QP_MAX_QP_RD_ATOMIC, from.max_rd_atomic, to.max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, from.max_dest_rd_atomic, to.max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, from.min_rnr_timer, to.min_rnr_timer);
  take(IBV_QP_DEST_QPN, from.dest_qp_num, to.dest_qp_num);
}

}  // namespace

wire::Service service_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return wire::Service::rc;
    case IBV_QPT_UC: return wire::Service::uc;
    case IBV_QPT_UD:
    case IBV_QPT_DRIVER: return wire::Service::ud;  // SRD has packets of its own.
    default: return wire::Service::xrc;
  }
}

Attributes Attributes::initial(ibv_qp_type type) {
  Attributes attributes{};
  // The port's MTU may change, so the work queues hold each datagram to it.
  if (service_of(type) == wire::Service::ud) attributes.path_mtu = IBV_MTU_4096;
  if (type != IBV_QPT_DRIVER) return attributes;
  attributes.timeout = 16;  // That is 268 ms.
  attributes.retry_cnt = 7;
  attributes.rnr_retry = retry_for_ever;
  attributes.min_rnr_timer = 6;  // That is 80 us.
  return attributes;
}

void Attributes::apply(const ibv_qp_attr& change, int mask) {
  copy_fields(change, *this, mask);
  rq_psn &= wire::Psn::mask;
  sq_psn &= wire::Psn::mask;
}

ibv_qp_attr Attributes::in_full() const {
  ibv_qp_attr full{};
  copy_fields(*this, full, ~0);
  full.cur_qp_state = full.qp_state;
  return full;
}

Duration rnr_delay(std::uint8_t code) {
  // The table runs 10, 20, 30, 40, 60, 80, 120 us and so on, doubling every two steps. 0 is last.
  if (code == 1) return 10us;
  const int step = (code == 0 ? 32 : code) - 2;
  return (step % 2 == 0 ? 20us : 30us) * (1 << step / 2);
}

Instant ack_deadline(std::uint8_t timeout, Instant now) {
  // C9-140 lets an adapter have a minimum timeout. This one is 8 ms, with which the usual seven
  // retries outlast a peer that has lost its core for a while.
  constexpr std::uint8_t min_timeout = 11;
  return timeout == 0 ? never
                      : now + Duration{std::int64_t{4096} << std::max(timeout, min_timeout)};
}

}  // namespace spindrift::transport
