// Opens the sockets on which an interface's RoCE packets arrive. They are all behind the host's
// firewall.
#pragma once

#include <cstdint>
#include <vector>

#include "os/descriptor.hpp"

namespace spindrift::net {

struct ListenPlan {
  std::uint32_t interface;
  std::uint16_t udp_port;
  std::uint16_t cores;
  bool has_raw_socket;
};

/// Socket number N is for core N modulo the number of cores, and the kernel steers packets to it.
/// A core has several where the host allows only small buffers. Only the first gets multicast.
/// Gives none if the host lacks the family. Throws, and with EADDRINUSE if the port is taken.
std::vector<os::Descriptor> open_udp_listeners(const ListenPlan& plan, bool is_v4);

/// The ICRC covers the IPv4 identification, which other RoCE stacks set and a UDP socket does not
/// show. They also leave the UDP checksum at zero, which a UDP socket never does. So plain packets
/// without a checksum come through this socket, with their IP header. It takes CAP_NET_RAW.
os::Descriptor open_raw_listener(const ListenPlan& plan);
bool may_open_raw_listener();

/// An operator is told this when an engine without a raw socket drops packets for their ICRC.
inline constexpr const char* foreign_stack_advice =
    "Checking the IPv4 packets of another RoCE stack takes CAP_NET_RAW: give the engine that, or "
    "use IPv6";

}  // namespace spindrift::net
