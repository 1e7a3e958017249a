#include "verbs/queries.hpp"

#include <endian.h>

#include <array>
#include <string_view>

#include "base/limits.hpp"

namespace spindrift::verbs {
namespace {

/// A locally administered OUI. Middleware takes 0 and 0xffffff for Soft-RoCE.
constexpr std::uint32_t vendor_id = 0x025344;
constexpr std::uint8_t link_up = 5;

/// InfiniBand's codes for lanes and their speed, as Linux picks them for an Ethernet link.
struct LinkCode {
  std::uint64_t gigabits;
  std::uint8_t width;
  std::uint8_t speed;
};
constexpr std::array<LinkCode, 7> link_codes{
    {{2, 1, 1}, {10, 1, 4}, {25, 1, 32}, {40, 2, 4}, {50, 1, 64}, {100, 2, 32}, {200, 2, 64}}};

}  // namespace

ibv_device_attr_ex describe_device(const queue::Open::Reply& device) {
  ibv_device_attr_ex extended{};
  ibv_device_attr& about = extended.orig_attr;
  std::string_view{SPINDRIFT_VERSION}.copy(about.fw_ver, sizeof about.fw_ver - 1);
  about.node_guid = about.sys_image_guid = htobe64(device.guid);
  about.vendor_id = vendor_id;
  about.vendor_part_id = 1;
  about.max_mr_size = ~std::uint64_t{0};
  about.page_size_cap = ~std::uint64_t{0xfff};
  about.device_cap_flags =
      IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
  about.max_qp = limits::queue_pairs;
  about.max_qp_wr = limits::work_queue_depth;
  about.max_sge = about.max_sge_rd = limits::scatter_entries;
  about.max_cq = limits::completion_queues;
  about.max_cqe = limits::completion_queue_depth;
  about.max_mr = limits::regions;
  about.max_pd = limits::protection_domains;
  about.max_qp_rd_atom = about.max_qp_init_rd_atom = limits::reads_in_flight;
  about.max_res_rd_atom = limits::queue_pairs * limits::reads_in_flight;
  about.atomic_cap = IBV_ATOMIC_HCA;
  about.max_pkeys = 1;
  about.local_ca_ack_delay = 11;
  about.phys_port_cnt = 1;
  extended.device_cap_flags_ex = about.device_cap_flags;
  extended.phys_port_cnt_ex = about.phys_port_cnt;
  return extended;
}

ibv_port_attr describe_port(const queue::Open::Reply& device) {
  ibv_port_attr port{};
  port.state = IBV_PORT_ACTIVE;
  port.phys_state = link_up;
  port.link_layer = IBV_LINK_LAYER_ETHERNET;
  port.flags = IBV_QPF_GRH_REQUIRED;
  port.port_cap_flags = IBV_PORT_IP_BASED_GIDS;
  port.max_mtu = IBV_MTU_4096;
  port.active_mtu = static_cast<ibv_mtu>(device.mtu);
  port.max_msg_sz = limits::message_size;
  port.gid_tbl_len = 1;
  port.pkey_tbl_len = 1;
  port.max_vl_num = 1;
  for (const LinkCode& code : link_codes) {
    port.active_width = code.width;
    port.active_speed = code.speed;
    if (device.bits_per_second <= code.gigabits * 1'000'000'000) break;
  }
  return port;
}

}  // namespace spindrift::verbs
