#include "net/af_xdp/xdp_port.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <fmt/format.h>

#include "net/dpdk/eal.hpp"
#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::dpdk {
namespace {

constexpr std::string_view xdp_program_name = "spindrift_steer";

std::uint32_t attached_program(const netlink::NetworkInterface& interface) {
  std::uint32_t id = 0;
  return bpf_xdp_query_id(static_cast<int>(interface.index), 0, &id) == 0 ? id : 0;
}

bool is_our_program(int descriptor, std::uint32_t id) {
  bpf_prog_info about{};
  std::uint32_t size = sizeof about;
  return bpf_obj_get_info_by_fd(descriptor, &about, &size) == 0 && about.id == id &&
         about.name == xdp_program_name;
}

/// A daemon that is killed while it starts leaves its program attached, where it passes everything
/// on. To open a program by its id takes CAP_SYS_ADMIN, which the service lacks.
void remove_stale_xdp_program(const netlink::NetworkInterface& interface) {
  const std::uint32_t id = attached_program(interface);
  if (id == 0) return;
  if (!is_our_program(os::Descriptor{bpf_prog_get_fd_by_id(id)}.get(), id)) {
    throw std::runtime_error(
        fmt::format("{0} has an XDP program already; use another driver, or remove it: ip link set "
                    "dev {0} xdp off",
                    interface.name));
  }
  bpf_xdp_detach(static_cast<int>(interface.index), 0, nullptr);
}

}  // namespace

os::Descriptor tie_xdp_program_to_process(const netlink::NetworkInterface& interface) {
  const auto index = static_cast<int>(interface.index);
  const std::uint32_t id = attached_program(interface);
  for (const int descriptor : os::open_descriptors()) {
    if (!is_our_program(descriptor, id)) continue;
    check(bpf_xdp_detach(index, 0, nullptr), "cannot detach the XDP program");
    const int link = bpf_link_create(descriptor, index, BPF_XDP, nullptr);
    check(link, "cannot attach the XDP program, which takes Linux 5.9");
    return os::Descriptor{link};
  }
  throw std::runtime_error("cannot find the driver's XDP program");
}

std::unique_ptr<Ethdev> open_xdp_port(const netlink::NetworkInterface& interface,
                                      std::uint16_t queues, std::uint16_t cores, MbufPool& pool,
                                      const std::filesystem::path& program) {
  remove_stale_xdp_program(interface);
  const auto only_receiving = static_cast<std::uint16_t>(queues - std::min(queues, cores));
  // DPDK's arguments cannot hold a comma, nor in some releases more than 128 bytes.
  const os::Descriptor file{
      os::check(::open(program.c_str(), O_RDONLY | O_CLOEXEC), program.c_str())};
  const std::string arguments = fmt::format("queue_count={},xdp_prog=/proc/self/fd/{},iface={}",
                                            queues, file.get(), interface.name);
  try {
    return std::make_unique<Ethdev>(Ethdev::create("net_af_xdp", arguments), pool,
                                    Ethdev::Setup{queues,
                                                  xdp_descriptors,
                                                  {},
                                                  interface.is_promiscuous,
                                                  only_receiving,
                                                  xdp_receiving_pool});
  } catch (const std::exception& error) {
    throw std::runtime_error(
        fmt::format("cannot use AF_XDP on {}, whose MTU is {} ({}); it takes root, and on most "
                    "drivers an MTU of at most {}",
                    interface.name, interface.mtu, error.what(), xdp_frame_limit));
  }
}

}  // namespace spindrift::dpdk
