// Opens the sockets on which an address's RoCE packets arrive. They are all behind the host's
// firewall.
#pragma once

#include <cstdint>
#include <vector>

#include "os/descriptor.hpp"
#include "wire/address.hpp"

namespace spindrift::net {

/// An inlet is one of the port's addresses, or a multicast group on one of its links.
struct Inlet {
  wire::LocalAddress address;
  std::uint32_t interface = 0;  // With 0 it takes what arrives on any.

  bool operator==(const Inlet&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison that the compiler writes
  std::strong_ordering operator<=>(const Inlet&) const = default;
};

struct ListenPlan {
  Inlet inlet;
  std::uint16_t udp_port;
  std::uint16_t cores;
  std::uint16_t max_sockets_per_core;
  bool has_raw_socket;
};

/// Socket number N is for core N modulo the number of cores, and the kernel steers packets to it.
/// A core has several where the host allows only small buffers. Throws, and with EADDRINUSE if the
/// port is taken.
std::vector<os::Descriptor> open_udp_listeners(const ListenPlan& plan);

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
