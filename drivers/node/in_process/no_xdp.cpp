// An engine in process has no AF_XDP port. These keep libbpf and libelf out of applications.
#include <stdexcept>

#include "net/af_xdp/xdp_port.hpp"

namespace spindrift::dpdk {
namespace {

[[noreturn]] void refuse_xdp() { throw std::runtime_error("af_xdp cannot be used in process"); }

}  // namespace

std::unique_ptr<Ethdev> open_xdp_port(const netlink::NetworkInterface& /*interface*/,
                                      std::uint16_t /*queues*/, std::uint16_t /*cores*/,
                                      MbufPool& /*pool*/,
                                      const std::filesystem::path& /*program*/) {
  refuse_xdp();
}

os::Descriptor tie_xdp_program_to_process(const netlink::NetworkInterface& /*interface*/) {
  refuse_xdp();
}

}  // namespace spindrift::dpdk
