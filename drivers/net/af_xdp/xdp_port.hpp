// DPDK's AF_XDP driver, with a program that leaves the kernel its own traffic.
#pragma once

#include <filesystem>
#include <memory>

#include "net/dpdk/ethdev.hpp"
#include "netlink/interfaces.hpp"
#include "os/descriptor.hpp"

namespace spindrift::dpdk {

inline constexpr std::uint16_t xdp_descriptors = 2048;
// This is a page, less the mbuf and the headrooms.
inline constexpr std::uint16_t xdp_frame_limit = 3400;

/// The kernel keeps a record of each of a pool's buffers for every queue that fills it, even if the
/// queues share it. So a queue that no core sends on has a pool of its own, with enough for the
/// driver's fill ring and one burst, and its frames are copied out.
inline constexpr std::uint16_t xdp_copy_burst = 64;
inline constexpr MbufPool::Shape xdp_receiving_pool{.buffers = xdp_descriptors + xdp_copy_burst,
                                                    .layout = MbufPool::Layout::one_page_each,
                                                    .has_caches = false};

std::unique_ptr<Ethdev> open_xdp_port(const netlink::NetworkInterface& interface,
                                      std::uint16_t queues, std::uint16_t cores, MbufPool& pool,
                                      const std::filesystem::path& program);
/// The driver attaches its program for good. This attaches it anew by a link, which it returns, so
/// that the kernel removes the program however the process ends.
os::Descriptor tie_xdp_program_to_process(const netlink::NetworkInterface& interface);

}  // namespace spindrift::dpdk
