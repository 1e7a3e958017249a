#include "net/dpdk/flow_steering.hpp"

#include <rte_flow.h>

#include <array>

#include "wire/steering.hpp"

namespace spindrift::dpdk {
namespace {

bool add_rule(std::uint16_t port, rte_flow_item_type ip, std::uint16_t core) {
  rte_flow_attr incoming{};
  incoming.ingress = 1;
  const rte_flow_item_udp wanted{{rte_cpu_to_be_16(core), rte_cpu_to_be_16(wire::roce_port), 0, 0}};
  const rte_flow_item_udp mask{{rte_cpu_to_be_16(wire::max_cores - 1), 0xffff, 0, 0}};
  const auto pattern =
      std::to_array<rte_flow_item>({{RTE_FLOW_ITEM_TYPE_ETH, nullptr, nullptr, nullptr},
                                    {ip, nullptr, nullptr, nullptr},
                                    {RTE_FLOW_ITEM_TYPE_UDP, &wanted, nullptr, &mask},
                                    {RTE_FLOW_ITEM_TYPE_END, nullptr, nullptr, nullptr}});
  const rte_flow_action_queue queue{core};
  const auto actions = std::to_array<rte_flow_action>(
      {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue}, {RTE_FLOW_ACTION_TYPE_END, nullptr}});
  rte_flow_error error{};
  return rte_flow_create(port, &incoming, pattern.data(), actions.data(), &error) != nullptr;
}

}  // namespace

bool steer_by_source_port(std::uint16_t port, std::uint16_t cores) {
  for (std::uint16_t core = 0; core < cores; ++core) {
    if (add_rule(port, RTE_FLOW_ITEM_TYPE_IPV4, core) &&
        add_rule(port, RTE_FLOW_ITEM_TYPE_IPV6, core))
      continue;
    rte_flow_error ignored{};
    rte_flow_flush(port, &ignored);
    return false;
  }
  return true;
}

}  // namespace spindrift::dpdk
