// This file has the queue pair's states (10.3.1), and what its attributes mean (11.2.5.2).
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "base/units.hpp"
#include "wire/opcode.hpp"

namespace spindrift::transport {

wire::Service service_of(ibv_qp_type type);

/// These are the fields of ibv_qp_attr that can be set, in half its size.
struct Attributes {
  ibv_ah_attr ah_attr;
  std::uint32_t qkey;
  std::uint32_t rq_psn;
  std::uint32_t sq_psn;
  std::uint32_t dest_qp_num;
  unsigned qp_access_flags;
  ibv_qp_state qp_state : 8;
  ibv_mtu path_mtu : 8;
  std::uint8_t en_sqd_async_notify;
  std::uint8_t port_num;
  std::uint8_t timeout;
  std::uint8_t retry_cnt;
  std::uint8_t rnr_retry;
  std::uint8_t max_rd_atomic;
  std::uint8_t max_dest_rd_atomic;
  std::uint8_t min_rnr_timer;

  /// Returns the attributes of a queue pair in RESET.
  static Attributes initial(ibv_qp_type type);
  void apply(const ibv_qp_attr& change, int mask);
  ibv_qp_attr in_full() const;
};

/// Throws EINVAL, with the reason, unless ibv_modify_qp may do this to a queue pair whose port has
/// this MTU. The route is left to the caller, which knows the GIDs.
void check_change(ibv_qp_type type, ibv_qp_state from, const ibv_qp_attr& change, int mask,
                  ibv_mtu port_mtu);
constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

/// An RNR retry count of 7 sets no limit (C9-132).
inline constexpr std::uint8_t retry_for_ever = 7;

/// Returns the wait that a 5-bit RNR timer code stands for (9.7.5.2.8).
Duration rnr_delay(std::uint8_t code);
/// Returns when a transport timer that starts now expires. It runs for 4.096 us times two to the
/// power of `timeout`, and 0 turns it off (C9-140).
Instant ack_deadline(std::uint8_t timeout, Instant now);

}  // namespace spindrift::transport
