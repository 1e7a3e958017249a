// The queue-pair state machine, and what its attributes mean.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "base/units.hpp"
#include "wire/opcode.hpp"

namespace spindrift::transport {

wire::Service service_of(ibv_qp_type type);

/// Whether ibv_modify_qp may do this to a queue pair whose port has this MTU.
bool is_valid_change(ibv_qp_type type, const ibv_qp_attr& current, const ibv_qp_attr& change,
                     int mask, ibv_mtu port_mtu);
void apply_change(ibv_qp_attr& current, const ibv_qp_attr& change, int mask);

constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

/// The wait that a 5-bit RNR timer code stands for.
Duration rnr_delay(std::uint8_t code);
/// When a timer of this `timeout` attribute, started now, runs out.
Instant ack_deadline(std::uint8_t timeout, Instant now);

}  // namespace spindrift::transport
