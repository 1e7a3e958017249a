#include "net/af_xdp/xdp_port.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fmt/format.h>

#include "os/descriptor.hpp"

namespace spindrift::dpdk {
namespace {

constexpr std::string_view xdp_program_name = "spindrift_steer";

/// A daemon that is killed leaves its program attached, where it passes everything on.
void remove_stale_xdp_program(const netlink::NetworkInterface& interface) {
  const auto index = static_cast<int>(interface.index);
  std::uint32_t id = 0;
  if (bpf_xdp_query_id(index, 0, &id) != 0 || id == 0) return;
  const os::Descriptor program{bpf_prog_get_fd_by_id(id)};
  bpf_prog_info about{};
  std::uint32_t size = sizeof about;
  if (bpf_obj_get_info_by_fd(program.get(), &about, &size) != 0 || about.name != xdp_program_name) {
    throw std::runtime_error(
        fmt::format("{} has another XDP program; remove it, or use af_packet", interface.name));
  }
  bpf_xdp_detach(index, 0, nullptr);
}

}  // namespace

std::unique_ptr<Ethdev> open_xdp_port(const netlink::NetworkInterface& interface,
                                      std::uint16_t queues, MbufPool& pool,
                                      const std::filesystem::path& program) {
  remove_stale_xdp_program(interface);
  const std::string arguments =
      fmt::format("queue_count={},xdp_prog={},iface={}", queues, program.string(), interface.name);
  try {
    return std::make_unique<Ethdev>(
        Ethdev::create("net_af_xdp", arguments), pool,
        Ethdev::Setup{queues, xdp_descriptors, {}, interface.is_promiscuous});
  } catch (const std::exception& error) {
    throw std::runtime_error(
        fmt::format("cannot use AF_XDP on {}, whose MTU is {} ({}); it takes root, and on most "
                    "drivers an MTU of at most {}",
                    interface.name, interface.mtu, error.what(), xdp_frame_limit));
  }
}

}  // namespace spindrift::dpdk
