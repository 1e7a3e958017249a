#include "net/socket/source_ports.hpp"

#include <netinet/in.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/allocation.hpp"
#include "netlink/sockets.hpp"

namespace spindrift::net {
namespace {

/// It bounds what one path may have waiting in the interface's queue.
constexpr int send_buffer_bytes = 1 << 20;

/// Returns no socket, and sets errno, if it fails.
os::Descriptor open_send_socket(std::uint16_t port, bool is_v4) {
  using netlink::try_option;
  os::Descriptor socket = netlink::open_udp_socket(is_v4);
  if (!socket) return {};
  const int level = is_v4 ? int{IPPROTO_IP} : int{IPPROTO_IPV6};
  netlink::ask_for_buffer(socket, SO_SNDBUFFORCE, SO_SNDBUF, send_buffer_bytes);
  if (!is_v4) try_option(socket, level, IPV6_AUTOFLOWLABEL, 0);
  const bool is_ready =
      // Other cores and other engines send from the same ports.
      try_option(socket, SOL_SOCKET, SO_REUSEADDR, 1) && netlink::discard_arrivals(socket) &&
      // With DF set, an unconnected socket starts the IPv4 identification at 0.
      try_option(socket, level, is_v4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, IP_PMTUDISC_PROBE) &&
      try_option(socket, level, is_v4 ? IP_TTL : IPV6_UNICAST_HOPS, int{default_hop_limit}) &&
      // The engine gives its own members their copy.
      try_option(socket, level, is_v4 ? IP_MULTICAST_LOOP : IPV6_MULTICAST_LOOP, 0) &&
      netlink::bind_to_port(socket, is_v4, port);
  return is_ready ? std::move(socket) : os::Descriptor{};
}

/// The process may be an application, which must keep most of its descriptors. The kernel gives out
/// the lowest number that is free, so a high one shows that many are in use.
bool is_beyond_our_share(const os::Descriptor& socket) {
  rlimit files{};
  return ::getrlimit(RLIMIT_NOFILE, &files) == 0 &&
         static_cast<rlim_t>(socket.get()) > files.rlim_cur / 2;
}

}  // namespace

std::vector<std::uint16_t> SourcePorts::default_bases() {
  std::vector<std::uint16_t> bases;
  for (std::size_t left = max_bases; left > 0; --left)
    bases.push_back(static_cast<std::uint16_t>(UINT16_MAX + 1 - left * wire::max_cores));
  return bases;
}

SourcePorts::SourcePorts(std::vector<std::uint16_t> bases) : bases_(std::move(bases)) {
  bases_.resize(std::min(bases_.size(), max_bases));
  for (std::size_t multiple = 0; multiple < base_index_.size(); ++multiple)
    base_index_[multiple] = static_cast<std::uint8_t>(multiple % bases_.size());
  for (std::size_t index = 0; index < bases_.size(); ++index)
    base_index_[bases_[index] / wire::max_cores] = static_cast<std::uint8_t>(index);
}

SendSocket* SourcePorts::socket_for(std::uint16_t wanted, bool is_v4, bool names_core) {
  std::size_t base = base_index_[wanted / wire::max_cores];
  wire::CoreIndex core = wire::core_of_port(wanted);
  if (!names_core && (bases_[base] | core) != wanted) {
    // The low bits pick a path too, without needing sixteen times the sockets.
    base = (base + std::exchange(core, 0)) % bases_.size();
  }
  Row& row = rows_[is_v4 ? 1 : 0][core];
  if (row[base] == nullptr) row[base] = find_or_open(row, base, core, is_v4);
  return row[base];
}

SendSocket* SourcePorts::find_or_open(Row& row, std::size_t base, wire::CoreIndex core,
                                      bool is_v4) {
  const auto is_open = [](const SendSocket* socket) { return socket != nullptr; };
  const bool has_stand_in = std::ranges::any_of(row, is_open);
  for (std::size_t step = 0; step < bases_.size(); ++step) {
    const std::size_t index = (base + step) % bases_.size();
    if (is_open(row[index])) return row[index];
    const auto port = static_cast<std::uint16_t>(bases_[index] | core);
    os::Descriptor socket = open_send_socket(port, is_v4);
    if (!socket || (has_stand_in && is_beyond_our_share(socket))) continue;
    if (!try_allocating([&] {
          row[index] = &sockets_.emplace_back(SendSocket{std::move(socket), port});
        }))
      errno = ENOBUFS;
    return row[index];
  }
  return nullptr;
}

}  // namespace spindrift::net
