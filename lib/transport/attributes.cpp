#include "transport/attributes.hpp"

#include <algorithm>
#include <optional>

#include "base/limits.hpp"
#include "wire/segment.hpp"

namespace spindrift::transport {
namespace {

struct Transition {
  int required = 0;
  int optional = 0;
};

constexpr int retries = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int responding = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int peer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
/// SRD has defaults for these, since programs that are written for EFA give none.
constexpr int patience =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER;

/// Returns the attributes that a kind of queue pair does not have.
int lacking(ibv_qp_type type) {
  constexpr int reliability = retries | responding | IBV_QP_TIMEOUT;
  constexpr int connection = reliability | peer | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE;
  switch (type) {
    case IBV_QPT_UD: return connection;
    case IBV_QPT_DRIVER: return connection & ~patience;
    case IBV_QPT_UC: return reliability | IBV_QP_QKEY;
    default: return IBV_QP_QKEY;
  }
}

/// Returns the attributes of XRC's other end. Linux lets programs give them, and programs do.
int ignored(ibv_qp_type type) {
  if (type == IBV_QPT_XRC_SEND) return responding;
  return type == IBV_QPT_XRC_RECV ? retries : 0;
}

/// This is Modify QP's table of required and optional attributes (11.2.5.2), for all kinds at once.
/// It lacks alternate paths, which the device does not advertise.
std::optional<Transition> transition(ibv_qp_state from, ibv_qp_state to) {
  constexpr int keys = IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY;
  constexpr int port = IBV_QP_PKEY_INDEX | IBV_QP_PORT | keys;
  constexpr int sending = retries | IBV_QP_TIMEOUT;
  constexpr int live = IBV_QP_CUR_STATE | keys | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;
  switch (to) {
    case IBV_QPS_RESET:
    case IBV_QPS_ERR: return Transition{};
    case IBV_QPS_INIT:
      if (from == IBV_QPS_RESET) return Transition{port, 0};
      if (from == IBV_QPS_INIT) return Transition{0, port};
      break;
    case IBV_QPS_RTR:
      if (from == IBV_QPS_INIT) return Transition{peer | responding, keys | IBV_QP_PKEY_INDEX};
      break;
    case IBV_QPS_RTS:
      if (from == IBV_QPS_RTR) return Transition{sending | IBV_QP_SQ_PSN, live};
      if (from >= IBV_QPS_RTS && from <= IBV_QPS_SQE) return Transition{0, live};
      break;
    case IBV_QPS_SQD:
      if (from == IBV_QPS_RTS) return Transition{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};
      if (from == IBV_QPS_SQD) {
        return Transition{0, port | sending | responding | IBV_QP_AV | IBV_QP_PATH_MIG_STATE};
      }
      break;
    default: break;
  }
  return {};
}

bool has_valid_values(const ibv_qp_attr& change, int mask, ibv_mtu port_mtu) {
  const auto check = [mask](int attribute, bool valid) { return (mask & attribute) == 0 || valid; };
  const ibv_ah_attr& route = change.ah_attr;
  return check(IBV_QP_PKEY_INDEX, change.pkey_index == 0) &&
         check(IBV_QP_PORT, change.port_num == 1) &&
         check(IBV_QP_AV, route.is_global != 0 && route.port_num == 1) &&
         check(IBV_QP_PATH_MTU, change.path_mtu >= IBV_MTU_256 && change.path_mtu <= port_mtu) &&
         check(IBV_QP_DEST_QPN, change.dest_qp_num <= 0xffffff) &&
         check(IBV_QP_TIMEOUT, change.timeout <= 31) &&
         check(IBV_QP_MIN_RNR_TIMER, change.min_rnr_timer <= 31) &&
         check(IBV_QP_RETRY_CNT, change.retry_cnt <= 7) &&
         check(IBV_QP_RNR_RETRY, change.rnr_retry <= 7) &&
         check(IBV_QP_MAX_QP_RD_ATOMIC, change.max_rd_atomic <= limits::reads_in_flight) &&
         check(IBV_QP_MAX_DEST_RD_ATOMIC, change.max_dest_rd_atomic <= limits::reads_in_flight) &&
         check(IBV_QP_PATH_MIG_STATE, change.path_mig_state == IBV_MIG_MIGRATED);
}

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

bool is_valid_change(ibv_qp_type type, ibv_qp_state from, const ibv_qp_attr& change, int mask,
                     ibv_mtu port_mtu) {
  if ((mask & IBV_QP_CUR_STATE) != 0 && change.cur_qp_state != from) return false;
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? change.qp_state : from;
  const auto allowed = transition(from, to);
  const bool is_srd = type == IBV_QPT_DRIVER;
  if (!allowed || (is_srd && to == IBV_QPS_SQD)) return false;
  mask &= ~ignored(type);
  const int required = allowed->required & ~lacking(type) & ~ignored(type);
  const int permitted = required | (allowed->optional & ~lacking(type)) | IBV_QP_STATE;
  const int missing = required & ~mask & ~(is_srd ? patience : 0);
  return missing == 0 && (mask & ~permitted) == 0 && has_valid_values(change, mask, port_mtu);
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
