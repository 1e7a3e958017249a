// What messages call the values of the verbs' enumerations.
#pragma once

#include <infiniband/verbs.h>

#include <array>

namespace spindrift {

constexpr const char* name_of_type(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return "RC";
    case IBV_QPT_UC: return "UC";
    case IBV_QPT_UD: return "UD";
    case IBV_QPT_XRC_SEND: return "XRC_SEND";
    case IBV_QPT_XRC_RECV: return "XRC_RECV";
    default: return "SRD";
  }
}

constexpr const char* name_of_state(unsigned state) {
  constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return state < names.size() ? names[state] : "no known state";
}

/// Returns null for an ibv_wr_opcode that no queue pair takes.
constexpr const char* name_of_opcode(unsigned opcode) {
  constexpr std::array names{
      "RDMA_WRITE",         "RDMA_WRITE_WITH_IMM",  "SEND",      "SEND_WITH_IMM", "RDMA_READ",
      "ATOMIC_CMP_AND_SWP", "ATOMIC_FETCH_AND_ADD", "LOCAL_INV", "BIND_MW",       "SEND_WITH_INV"};
  if (opcode == IBV_WR_ATOMIC_WRITE) return "ATOMIC_WRITE";
  return opcode < names.size() ? names[opcode] : nullptr;
}

}  // namespace spindrift
