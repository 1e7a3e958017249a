#include "client/connecting.hpp"

#include <algorithm>

namespace spindrift::client {
namespace {

constexpr std::uint32_t datagram_qkey = 0x53524421;

}  // namespace

abi::SendEntry::Datagram destination_of(const RemoteQueuePair& peer) {
  return {{peer.gid, 0, 0, 0, 0}, peer.number, datagram_qkey};
}

std::array<abi::ModifyQueuePair, 3> steps_to_rts(abi::Handle qp, ibv_qp_type type,
                                                 const RemoteQueuePair& peer,
                                                 const ConnectionOptions& options) {
  ibv_qp_attr wanted{};
  wanted.port_num = wanted.ah_attr.port_num = wanted.ah_attr.is_global = 1;
  std::ranges::copy(peer.gid, std::begin(wanted.ah_attr.grh.dgid.raw));
  wanted.ah_attr.grh.traffic_class = options.traffic_class;
  wanted.qp_access_flags = options.access;
  wanted.path_mtu = options.mtu;
  wanted.dest_qp_num = peer.number;
  wanted.rq_psn = wanted.sq_psn = options.psn;
  wanted.max_rd_atomic = wanted.max_dest_rd_atomic = options.reads;
  wanted.min_rnr_timer = options.rnr_timer;
  wanted.timeout = options.timeout;
  wanted.retry_cnt = options.retries;
  wanted.rnr_retry = options.rnr_retries;
  const auto step = [&](ibv_qp_state state, int mask) {
    wanted.qp_state = state;
    return abi::ModifyQueuePair{qp, mask | IBV_QP_STATE, wanted};
  };
  if (abi::is_addressed(type)) {
    const bool is_srd = type == abi::srd_type;
    wanted.qkey = datagram_qkey;
    constexpr int retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    return {step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
            step(IBV_QPS_RTR, is_srd ? IBV_QP_MIN_RNR_TIMER : 0),
            step(IBV_QPS_RTS, IBV_QP_SQ_PSN | (is_srd ? retrying : 0))};
  }
  const bool is_reliable = type != IBV_QPT_UC;
  constexpr int addressing = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  constexpr int responding = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  constexpr int requesting =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  return {step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          step(IBV_QPS_RTR, addressing | (is_reliable ? responding : 0)),
          step(IBV_QPS_RTS, IBV_QP_SQ_PSN | (is_reliable ? requesting : 0))};
}

}  // namespace spindrift::client
