// DPDK's AF_XDP driver, with a program that leaves the kernel its own traffic.
#pragma once

#include <filesystem>
#include <memory>

#include "net/dpdk/ethdev.hpp"
#include "netlink/interfaces.hpp"

namespace spindrift::dpdk {

inline constexpr std::uint16_t xdp_descriptors = 2048;
// This is a page, less the mbuf and the headrooms.
inline constexpr std::uint16_t xdp_frame_limit = 3400;

std::unique_ptr<Ethdev> open_xdp_port(const netlink::NetworkInterface& interface,
                                      std::uint16_t queues, MbufPool& pool,
                                      const std::filesystem::path& program);

}  // namespace spindrift::dpdk
