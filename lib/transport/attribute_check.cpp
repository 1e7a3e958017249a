// This file says which changes of a queue pair are allowed, and why not.
#include <array>
#include <cerrno>
#include <optional>

#include "base/limits.hpp"
#include "base/mistake.hpp"
#include "base/verbs_names.hpp"
#include "transport/attributes.hpp"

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

std::optional<Transition> transition_of(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  return type == IBV_QPT_DRIVER && to == IBV_QPS_SQD ? std::nullopt : transition(from, to);
}

std::string states_after(ibv_qp_type type, ibv_qp_state from) {
  std::string states;
  for (int to = IBV_QPS_INIT; to < IBV_QPS_ERR; ++to) {
    if (transition_of(type, from, static_cast<ibv_qp_state>(to)))
      states += concatenate(name_of_state(to), ", ");
  }
  return states + "ERR or RESET";
}

std::string names_in(int mask) {
  constexpr std::array names{"STATE",
                             "CUR_STATE",
                             "EN_SQD_ASYNC_NOTIFY",
                             "ACCESS_FLAGS",
                             "PKEY_INDEX",
                             "PORT",
                             "QKEY",
                             "AV",
                             "PATH_MTU",
                             "TIMEOUT",
                             "RETRY_CNT",
                             "RNR_RETRY",
                             "RQ_PSN",
                             "MAX_QP_RD_ATOMIC",
                             "ALT_PATH",
                             "MIN_RNR_TIMER",
                             "SQ_PSN",
                             "MAX_DEST_RD_ATOMIC",
                             "PATH_MIG_STATE",
                             "CAP",
                             "DEST_QPN"};
  static_assert(IBV_QP_DEST_QPN == 1 << (names.size() - 1));
  std::string text;
  const auto add = [&](const std::string& name) { text += (text.empty() ? "" : " | ") + name; };
  for (std::size_t bit = 0; bit < names.size(); ++bit) {
    if ((mask >> bit & 1) != 0) add(concatenate("IBV_QP_", names[bit]));
  }
  if ((mask & IBV_QP_RATE_LIMIT) != 0) add("IBV_QP_RATE_LIMIT");
  const unsigned unknown = (~0U << names.size()) & mask & ~IBV_QP_RATE_LIMIT;
  if (unknown != 0) add(in_hex(unknown));
  return text;
}

void check_mask(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask) {
  const auto allowed = transition_of(type, from, to);
  const auto step = [&] {
    return concatenate(name_of_type(type), " from ", name_of_state(from), " to ",
                       name_of_state(to));
  };
  if (!allowed && (mask & IBV_QP_STATE) == 0) {
    fail_because(EINVAL, "nothing can be changed in ", name_of_state(from),
                 " without IBV_QP_STATE; go to ", states_after(type, from));
  }
  if (!allowed) {
    fail_because(EINVAL, "there is no transition of ", step(), "; from there it can go to ",
                 states_after(type, from));
  }
  const int required = allowed->required & ~lacking(type) & ~ignored(type);
  const int permitted = required | (allowed->optional & ~lacking(type)) | IBV_QP_STATE;
  if (const int missing = required & ~mask & ~(type == IBV_QPT_DRIVER ? patience : 0))
    fail_because(EINVAL, "attr_mask lacks ", names_in(missing), ", which ", step(), " needs");
  if (const int extra = mask & ~permitted) {
    fail_because(EINVAL, "attr_mask has ", names_in(extra), ", which ", step(),
                 " does not take; leave that out");
  }
}

void check_path_mtu(ibv_mtu mtu, ibv_mtu port_mtu) {
  if (mtu < IBV_MTU_256)
    fail_because(EINVAL, "path_mtu is 0; expected an ibv_mtu up to IBV_MTU_", mtu_bytes(port_mtu));
  if (mtu <= port_mtu) return;
  fail_because(EINVAL, "path_mtu is ", mtu_bytes(mtu), ", above the port's active MTU of ",
               mtu_bytes(port_mtu),
               "; use at most that at both ends, or raise the interface's MTU");
}

void check_values(const ibv_qp_attr& change, int mask, ibv_mtu port_mtu) {
  const auto only = [mask](int bit, const char* name, unsigned value, unsigned due,
                           const char* why) {
    if ((mask & bit) != 0 && value != due)
      fail_because(EINVAL, name, " is ", value, "; expected ", due, ", ", why);
  };
  const auto at_most = [mask](int bit, const char* name, unsigned value, unsigned most) {
    if ((mask & bit) != 0 && value > most)
      fail_because(EINVAL, name, " is ", value, "; expected at most ", most);
  };
  only(IBV_QP_PKEY_INDEX, "pkey_index", change.pkey_index, 0, "the only P_Key");
  only(IBV_QP_PORT, "port_num", change.port_num, 1, "the device's only port");
  only(IBV_QP_PATH_MIG_STATE, "path_mig_state", change.path_mig_state, IBV_MIG_MIGRATED,
       "IBV_MIG_MIGRATED, as there are no alternate paths");
  if ((mask & IBV_QP_PATH_MTU) != 0) check_path_mtu(change.path_mtu, port_mtu);
  at_most(IBV_QP_DEST_QPN, "dest_qp_num", change.dest_qp_num, 0xffffff);
  at_most(IBV_QP_TIMEOUT, "timeout", change.timeout, 31);
  at_most(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", change.min_rnr_timer, 31);
  at_most(IBV_QP_RETRY_CNT, "retry_cnt", change.retry_cnt, 7);
  at_most(IBV_QP_RNR_RETRY, "rnr_retry", change.rnr_retry, 7);
  at_most(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", change.max_rd_atomic, limits::reads_in_flight);
  at_most(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", change.max_dest_rd_atomic,
          limits::reads_in_flight);
}

}  // namespace

void check_change(ibv_qp_type type, ibv_qp_state from, const ibv_qp_attr& change, int mask,
                  ibv_mtu port_mtu) {
  if ((mask & IBV_QP_CUR_STATE) != 0 && change.cur_qp_state != from) {
    fail_because(EINVAL, "cur_qp_state is ", name_of_state(change.cur_qp_state),
                 ", but the queue pair is in ", name_of_state(from), "; give that");
  }
  mask &= ~ignored(type);
  check_mask(type, from, (mask & IBV_QP_STATE) != 0 ? change.qp_state : from, mask);
  check_values(change, mask, port_mtu);
}

}  // namespace spindrift::transport
