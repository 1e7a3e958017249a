// DPDK's AF_XDP driver, with a program that leaves the kernel its own traffic.
#pragma once

#include <filesystem>
#include <memory>

#include "ethdev/port.hpp"
#include "kernel/interfaces.hpp"

namespace spindrift::ethdev {

inline constexpr std::uint16_t xdp_descriptors = 2048;
inline constexpr std::uint16_t xdp_frame_limit = 3400;  // a page, less the mbuf and the headrooms

std::unique_ptr<Port> open_xdp_port(const kernel::NetworkInterface& interface, std::uint16_t queues,
                                    MbufPool& pool, const std::filesystem::path& program);

}  // namespace spindrift::ethdev
