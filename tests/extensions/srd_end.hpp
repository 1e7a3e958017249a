#pragma once

#include "provider/verbs/spindrift_dv.h"
#include "verbs/fixture.hpp"

namespace verbs_test {

inline constexpr std::uint64_t all_operations =
    IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
    IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ;

struct SrdEnd : End {
  SrdEnd(Role role, std::size_t size, std::uint32_t flags = 0)
      : End(role, {.size = size, .type = IBV_QPT_UD}) {
    renew(flags);
  }

  void renew(std::uint32_t flags, std::optional<std::uint8_t> rnr_retries = {}) {
    ibv_qp_init_attr_ex wanted = recipe();
    wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.send_ops_flags = all_operations;
    qp.reset(made(spindrift_dv_create_srd(context.get(), &wanted, flags)));
    make_ready(rnr_retries);
  }

  void make_ready(std::optional<std::uint8_t> rnr_retries = {}) const {
    ibv_qp_attr attributes{};
    attributes.port_num = 1;
    attributes.qkey = qkey;
    attributes.rnr_retry = rnr_retries.value_or(0);
    for (const auto& [state, mask] :
         {std::pair{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
          {IBV_QPS_RTR, 0},
          {IBV_QPS_RTS, IBV_QP_SQ_PSN | (rnr_retries ? IBV_QP_RNR_RETRY : 0)}}) {
      attributes.qp_state = state;
      REQUIRE(ibv_modify_qp(qp.get(), &attributes, mask | IBV_QP_STATE) == 0);
    }
  }
};

}  // namespace verbs_test
