#include "provider/verbs/named_attributes.hpp"

#include <cstring>

namespace spindrift::verbs {
namespace {

void copy_route(ibv_ah_attr& to, const ibv_ah_attr& from) {
  to.dlid = from.dlid;
  to.sl = from.sl;
  to.src_path_bits = from.src_path_bits;
  to.static_rate = from.static_rate;
  to.port_num = from.port_num;
  to.is_global = from.is_global;
  if (from.is_global == 0) return;
  to.grh.dgid = from.grh.dgid;
  to.grh.flow_label = from.grh.flow_label;
  to.grh.sgid_index = from.grh.sgid_index;
  to.grh.hop_limit = from.grh.hop_limit;
  to.grh.traffic_class = from.grh.traffic_class;
}

}  // namespace

void copy_named(ibv_qp_attr& to, const ibv_qp_attr& from, int mask) {
  std::memset(&to, 0, sizeof to);
  // An enumeration may hold no value of its own, which is for the engine to refuse.
  const auto copy = [&](int bit, auto ibv_qp_attr::*field) {
    if ((mask & bit) != 0) std::memcpy(&(to.*field), &(from.*field), sizeof(to.*field));
  };
  using A = ibv_qp_attr;
  copy(IBV_QP_STATE, &A::qp_state);
  copy(IBV_QP_CUR_STATE, &A::cur_qp_state);
  copy(IBV_QP_EN_SQD_ASYNC_NOTIFY, &A::en_sqd_async_notify);
  copy(IBV_QP_ACCESS_FLAGS, &A::qp_access_flags);
  copy(IBV_QP_PKEY_INDEX, &A::pkey_index);
  copy(IBV_QP_PORT, &A::port_num);
  copy(IBV_QP_QKEY, &A::qkey);
  copy(IBV_QP_PATH_MTU, &A::path_mtu);
  copy(IBV_QP_TIMEOUT, &A::timeout);
  copy(IBV_QP_RETRY_CNT, &A::retry_cnt);
  copy(IBV_QP_RNR_RETRY, &A::rnr_retry);
  copy(IBV_QP_RQ_PSN, &A::rq_psn);
  copy(IBV_QP_MAX_QP_RD_ATOMIC, &A::max_rd_atomic);
  copy(IBV_QP_MIN_RNR_TIMER, &A::min_rnr_timer);
  copy(IBV_QP_SQ_PSN, &A::sq_psn);
  copy(IBV_QP_MAX_DEST_RD_ATOMIC, &A::max_dest_rd_atomic);
  copy(IBV_QP_PATH_MIG_STATE, &A::path_mig_state);
  copy(IBV_QP_CAP, &A::cap);
  copy(IBV_QP_DEST_QPN, &A::dest_qp_num);
  copy(IBV_QP_RATE_LIMIT, &A::rate_limit);
  if ((mask & IBV_QP_AV) != 0) copy_route(to.ah_attr, from.ah_attr);
}

}  // namespace spindrift::verbs
