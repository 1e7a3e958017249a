// What a device and its port say about themselves. Only what works is advertised.
#include <dlfcn.h>
#include <endian.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <string_view>

#include "abi/capabilities.hpp"
#include "abi/device_flags.hpp"
#include "base/limits.hpp"
#include "base/link_speed.hpp"
#include "base/mistake.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/efa.hpp"
#include "provider/verbs/operations.hpp"
#include "provider/verbs/spindrift_dv.h"

namespace spindrift::verbs {
namespace {

constexpr std::uint8_t link_disabled = 3;
constexpr std::uint8_t link_up = 5;
/// This is Linux's default, which all programs on a card share.
constexpr int max_vfio_mappings = 65535;

/// Middleware takes a vendor of 0 or 0xffffff for Soft-RoCE.
void identify(ibv_device_attr& about) {
  static const bool is_efa = ::dlsym(RTLD_DEFAULT, efa::marker_symbol) != nullptr;
  about.vendor_id = is_efa ? efa::vendor_id : SPINDRIFT_DV_VENDOR_ID;
  about.vendor_part_id = is_efa ? efa::part_id : 1;
  about.hw_ver = is_efa ? SPINDRIFT_DV_VENDOR_ID : 0;
}

int within_quota(std::uint32_t limit, std::uint32_t quota) {
  return static_cast<int>(quota != 0 ? std::min(limit, quota) : limit);
}

/// A card has no paging on demand, and its clock is not the one that its host can read.
void describe_local_extensions(ibv_device_attr_ex& about) {
  constexpr std::uint32_t messages =
      IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
  constexpr std::uint32_t all =
      messages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
  about.odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                    {all, messages | IBV_ODP_SUPPORT_WRITE, messages}};
  about.xrc_odp_caps = all & ~IBV_ODP_SUPPORT_RECV;
  about.completion_timestamp_mask = ~std::uint64_t{0};
  about.hca_core_clock = 1'000'000;  // in kHz: it counts nanoseconds
}

ibv_device_attr_ex describe_device(const abi::Open::Reply& device) {
  ibv_device_attr_ex extended{};
  ibv_device_attr& about = extended.orig_attr;
  std::string_view{SPINDRIFT_VERSION}.copy(about.fw_ver, sizeof about.fw_ver - 1);
  about.node_guid = about.sys_image_guid = htobe64(device.guid);
  identify(about);
  about.max_mr_size = ~std::uint64_t{0};
  about.page_size_cap = ~std::uint64_t{0xfff};
  about.device_cap_flags = abi::device_capabilities;
  about.max_qp = within_quota(limits::max_qp, device.max_qps);
  about.max_qp_wr = limits::work_queue_depth;
  about.max_sge = about.max_sge_rd = limits::max_sge;
  about.max_cq = limits::max_cq;
  about.max_cqe = limits::completion_queue_depth;
  about.max_mr = within_quota(limits::max_mr, device.max_regions);
  about.max_pd = limits::max_pd;
  about.max_mw = within_quota(limits::max_mw, device.max_regions);
  about.max_ah = limits::max_ah;
  about.max_srq = limits::max_srq;
  about.max_srq_wr = limits::work_queue_depth;
  about.max_srq_sge = limits::max_sge;
  if (device.lacks_multicast == 0) {
    about.max_mcast_grp = limits::multicast_groups;
    about.max_mcast_qp_attach = limits::group_members;
    about.max_total_mcast_qp_attach = limits::multicast_groups * limits::group_members;
  }
  about.max_qp_rd_atom = about.max_qp_init_rd_atom = limits::reads_in_flight;
  about.max_res_rd_atom = limits::max_qp * limits::reads_in_flight;
  about.atomic_cap = IBV_ATOMIC_HCA;
  about.max_pkeys = 1;
  about.local_ca_ack_delay = 11;
  about.phys_port_cnt = 1;
  extended.device_cap_flags_ex = about.device_cap_flags;
  extended.phys_port_cnt_ex = about.phys_port_cnt;
  if (device.is_on_card()) {
    about.max_mr_size = client::Pinner::max_length(device.io_addresses);
    about.max_mr = std::min(about.max_mr, max_vfio_mappings);
  } else {
    describe_local_extensions(extended);
  }
  return extended;
}

ibv_port_attr describe_port(const abi::QueryPort::Reply& link) {
  ibv_port_attr port{};
  port.state = link.is_up != 0 ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  port.phys_state = link.is_up != 0 ? link_up : link_disabled;
  port.link_layer = IBV_LINK_LAYER_ETHERNET;
  port.flags = IBV_QPF_GRH_REQUIRED;
  port.port_cap_flags = abi::port_capabilities;
  port.max_mtu = IBV_MTU_4096;
  port.active_mtu = static_cast<ibv_mtu>(link.mtu);
  port.max_msg_sz = limits::message_size;
  port.gid_tbl_len = abi::gid_table_size;
  port.pkey_tbl_len = 1;
  port.max_vl_num = 1;
  const LinkSpeed speed = LinkSpeed::of(BitRate{static_cast<double>(link.bits_per_second)});
  port.active_width = speed.width_code;
  port.active_speed = speed.speed_code;
  return port;
}

}  // namespace

int query_device(ibv_context* context, const ibv_query_device_ex_input* input,
                 ibv_device_attr_ex* attributes, std::size_t size) {
  if ((input != nullptr && input->comp_mask != 0) || size < sizeof(ibv_device_attr)) return EINVAL;
  const ibv_device_attr_ex about = describe_device(context_of(context).device());
  std::memset(attributes, 0, size);
  std::memcpy(attributes, &about, std::min(size, sizeof about));
  return 0;
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes) {
  return errno_of("ibv_query_port", [&] {
    if (port != 1)
      fail_because(EINVAL, "port_num is ", port, "; expected 1, the device's only port");
    *attributes = describe_port(context_of(context).port());
  });
}

int query_rt_values(ibv_context* context, ibv_values_ex* values) {
  if (context_of(context).device().is_on_card()) return errno = EOPNOTSUPP;
  if ((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) != 0) return errno = EINVAL;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  // As ConnectX gives it: the whole count, in the units of a completion's timestamp.
  values->raw_clock = {0, now.tv_sec * 1'000'000'000 + now.tv_nsec};
  return 0;
}

}  // namespace spindrift::verbs
