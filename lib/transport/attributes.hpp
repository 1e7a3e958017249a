// The queue-pair state machine, and what its attributes mean.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "base/units.hpp"
#include "wire/opcode.hpp"

namespace spindrift::transport {

wire::Service service_of(ibv_qp_type type);

/// Those of ibv_qp_attr that can be set, in half its size.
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

  /// Those of a queue pair in RESET.
  static Attributes initial(ibv_qp_type type);
  void apply(const ibv_qp_attr& change, int mask);
  ibv_qp_attr in_full() const;
};

/// Whether ibv_modify_qp may do this to a queue pair whose port has this MTU.
bool is_valid_change(ibv_qp_type type, ibv_qp_state from, const ibv_qp_attr& change, int mask,
                     ibv_mtu port_mtu);
constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

/// As `rnr_retry`.
inline constexpr std::uint8_t retry_for_ever = 7;

/// The wait that a 5-bit RNR timer code stands for.
Duration rnr_delay(std::uint8_t code);
/// When a timer of this `timeout` attribute, started now, runs out.
Instant ack_deadline(std::uint8_t timeout, Instant now);

}  // namespace spindrift::transport
