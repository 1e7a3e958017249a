#include "cm/queue_pair_attributes.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/refusal.hpp"

namespace spindrift::cm {
namespace {

std::uint8_t within_limit(std::uint8_t reads) {
  return std::min<std::uint8_t>(reads, limits::reads_in_flight);
}

Change to_init(ibv_qp_type type, const Connection* connection) {
  Change change{.mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT};
  change.attributes.port_num = 1;
  if (type == IBV_QPT_UD) {
    change.mask |= IBV_QP_QKEY;
    change.attributes.qkey = datagram_qkey;
    return change;
  }
  change.mask |= IBV_QP_ACCESS_FLAGS;
  if (connection == nullptr) return change;
  const wire::CmMessage* peer = connection->peer();
  const bool serves_reads =
      (peer != nullptr ? peer->initiator_depth : connection->request().responder_resources) > 0;
  change.attributes.qp_access_flags =
      IBV_ACCESS_REMOTE_WRITE |
      (serves_reads ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0);
  return change;
}

/// The path MTU is the REQ's, and the responder's resources match the peer's initiator depth
/// (12.7.29).
Change to_receiving(ibv_qp_type type, const Connection& connection, const wire::CmMessage& peer) {
  Change change{.mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN};
  ibv_qp_attr& attributes = change.attributes;
  attributes.ah_attr = route_along(connection.path());
  attributes.path_mtu = static_cast<ibv_mtu>(connection.request().mtu);
  attributes.dest_qp_num = type == IBV_QPT_XRC_SEND ? peer.xrc_qp : peer.qp;
  attributes.rq_psn = connection.starting_psn();
  if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV) {
    // The RNR timer stays at 0, or 655 ms, as on Linux. Programs with few RNR retries need that.
    change.mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    attributes.max_dest_rd_atomic = within_limit(peer.initiator_depth);
  }
  return change;
}

/// The ACK timeout (12.7.34) and the retry count (12.7.38) are the REQ's at both ends. Each end
/// takes its first PSN and its RNR retry count (12.7.39) from the other.
Change to_sending(ibv_qp_type type, const Connection& connection, const wire::CmMessage& peer) {
  Change change{.mask = IBV_QP_SQ_PSN};
  ibv_qp_attr& attributes = change.attributes;
  attributes.sq_psn = peer.psn;
  if (type == IBV_QPT_UC) return change;
  change.mask |= IBV_QP_TIMEOUT;
  attributes.timeout = connection.request().ack_timeout;
  if (type == IBV_QPT_XRC_RECV) return change;
  change.mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  attributes.retry_cnt = connection.request().retry_count;
  attributes.rnr_retry = peer.rnr_retry_count;
  attributes.max_rd_atomic = within_limit(peer.responder_resources);
  return change;
}

}  // namespace

ibv_ah_attr route_along(const Connection::Path& path) {
  ibv_ah_attr route{};
  std::ranges::copy(path.ends.peer.bytes, std::begin(route.grh.dgid.raw));
  route.grh.hop_limit = hop_limit;
  route.grh.traffic_class = path.traffic_class;
  if (path.adapter != nullptr) route.grh.sgid_index = path.adapter->gid_index(path.ends.local);
  route.is_global = route.port_num = 1;
  return route;
}

Change change_to(ibv_qp_state state, ibv_qp_type type, const Connection* connection) {
  Change change;
  if (state == IBV_QPS_INIT || type == IBV_QPT_UD) {
    change = to_init(type, connection);
  } else {
    const wire::CmMessage* peer = connection != nullptr ? connection->peer() : nullptr;
    if (peer == nullptr || (state != IBV_QPS_RTR && state != IBV_QPS_RTS)) {
      fail(EINVAL, "no attributes for that state");
    }
    change = (state == IBV_QPS_RTR ? to_receiving : to_sending)(type, *connection, *peer);
  }
  change.attributes.qp_state = state;
  change.mask |= IBV_QP_STATE;
  return change;
}

}  // namespace spindrift::cm
