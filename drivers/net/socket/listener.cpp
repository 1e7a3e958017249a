#include "net/socket/listener.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include <algorithm>
#include <array>

#include "net/socket/linux.hpp"
#include "netlink/sockets.hpp"
#include "os/error.hpp"
#include "wire/channel_header.hpp"
#include "wire/steering.hpp"

namespace spindrift::net {
namespace {

/// Each core gets this much. It holds a few milliseconds of traffic, for which a core may be kept
/// off its CPU.
constexpr int receive_buffer_bytes = 8 << 20;

/// This opcode and all above it are the channel's.
constexpr std::uint32_t first_channel_opcode = 0xc0;
static_assert(wire::is_channel_opcode(first_channel_opcode) &&
              !wire::is_channel_opcode(first_channel_opcode - 1));

constexpr std::uint32_t ipv4_header_size = 20;
constexpr std::uint32_t ipv6_header_size = 40;
constexpr std::uint32_t udp_checksum_at = offsetof(udphdr, check);
constexpr std::uint32_t end_of_qpn_at = 7;  // in the BTH
constexpr std::uint32_t whole_packet = ~0U;

void set_option(const os::Descriptor& socket, int level, int name, const auto& value) {
  if (!netlink::try_option(socket, level, name, value)) os::check(-1, "cannot set up a socket");
}

void attach(const os::Descriptor& socket, int option, std::span<sock_filter> program) {
  set_option(socket, SOL_SOCKET, option,
             sock_fprog{static_cast<std::uint16_t>(program.size()), program.data()});
}

/// Keeps either the plain packets that have no checksum, or all others. A filter sees the packet
/// from the UDP header on in a UDP socket, and from the IP header on in a raw one.
void filter_foreign(const os::Descriptor& socket, std::uint16_t udp_port, bool is_raw) {
  const std::uint32_t udp = is_raw ? ipv4_header_size : 0;
  const auto opcode = static_cast<std::uint32_t>(udp + sizeof(udphdr));
  std::array program = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, udp + udp_checksum_at),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 5),
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, udp + std::uint32_t{offsetof(udphdr, dest)}),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, udp_port, 0, 3),
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, opcode),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, first_channel_opcode, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, is_raw ? whole_packet : 0),
      BPF_STMT(BPF_RET | BPF_K, is_raw ? 0 : whole_packet),
  });
  attach(socket, SO_ATTACH_FILTER, program);
}

/// Steers packets as wire::receiver_of() does, except that the engine hands management packets on
/// itself. The program sees the UDP payload, and returns a socket's number. Each path keeps to one
/// socket, and plain packets to a core's first, so that neither is reordered.
void steer(const os::Descriptor& socket, bool is_v4, std::uint32_t cores, std::uint32_t per_core) {
  const auto source_port =
      static_cast<std::uint32_t>(SKF_NET_OFF) + (is_v4 ? ipv4_header_size : ipv6_header_size);
  constexpr std::uint32_t core_mask = wire::max_cores - 1;
  std::array program = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, first_channel_opcode, 4, 0),
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, end_of_qpn_at),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, core_mask),
      BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, cores),
      BPF_STMT(BPF_RET | BPF_A, 0),

      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, source_port),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, core_mask),
      BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, cores),
      BPF_STMT(BPF_MISC | BPF_TAX, 0),
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, source_port),
      BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, wire::core_bits),
      BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, per_core),
      BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, cores),
      BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
      BPF_STMT(BPF_RET | BPF_A, 0),
  });
  attach(socket, SO_ATTACH_REUSEPORT_CBPF, program);
}

/// Returns the size of the buffer that it got.
int prepare(const os::Descriptor& socket) {
  os::check(socket.get(), "cannot open a socket");
  return netlink::ask_for_buffer(socket, SO_RCVBUFFORCE, SO_RCVBUF, receive_buffer_bytes);
}

void bind_to_inlet(const os::Descriptor& socket, const Inlet& inlet, std::uint16_t port) {
  if (netlink::bind_to(socket, inlet.address.ip, port, inlet.interface)) return;
  os::check(-1, errno == EPERM
                    ? "cannot bind a socket to it, which before Linux 5.7 takes CAP_NET_RAW"
                    : "cannot bind a socket");
}

void set_udp_options(const os::Descriptor& socket, const ListenPlan& plan, bool is_v4) {
  set_option(socket, IPPROTO_UDP, UDP_GRO, 1);
  if (is_v4) {
    for (const int field : {IP_PKTINFO, IP_RECVTOS, IP_RECVTTL})
      set_option(socket, IPPROTO_IP, field, 1);
    if (plan.has_raw_socket) filter_foreign(socket, plan.udp_port, false);
  } else {
    for (const int field : {IPV6_RECVPKTINFO, ipv6_flowinfo, IPV6_RECVHOPLIMIT})
      set_option(socket, IPPROTO_IPV6, field, 1);
    set_option(socket, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
  }
}

os::Descriptor raw_socket() {
  return os::Descriptor{::socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_UDP)};
}

}  // namespace

std::vector<os::Descriptor> open_udp_listeners(const ListenPlan& plan) {
  const bool is_v4 = plan.inlet.address.ip.is_v4();
  std::vector<os::Descriptor> sockets;
  std::uint32_t per_core = 1;
  while (sockets.size() < std::size_t{per_core} * plan.cores) {
    os::Descriptor socket = netlink::open_udp_socket(is_v4);
    const int granted = prepare(socket);
    set_udp_options(socket, plan, is_v4);
    // The first socket binds alone, so that it finds any other holder of the UDP port. Only this
    // user's sockets can join it afterwards.
    if (sockets.empty()) {
      per_core =
          std::min<int>((receive_buffer_bytes + granted - 1) / granted, plan.max_sockets_per_core);
    } else {
      set_option(sockets.front(), SOL_SOCKET, SO_REUSEPORT, 1);
      set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
    }
    bind_to_inlet(socket, plan.inlet, plan.udp_port);
    sockets.push_back(std::move(socket));
  }
  if (sockets.size() > 1) steer(sockets.front(), is_v4, plan.cores, per_core);
  return sockets;
}

os::Descriptor open_raw_listener(const ListenPlan& plan) {
  os::Descriptor socket = raw_socket();
  prepare(socket);
  filter_foreign(socket, plan.udp_port, true);
  bind_to_inlet(socket, plan.inlet, 0);
  // Until it had its filter and its address, it took every UDP packet of the host.
  while (::recv(socket.get(), nullptr, 0, 0) >= 0) {
  }
  return socket;
}

bool may_open_raw_listener() { return static_cast<bool>(raw_socket()); }

}  // namespace spindrift::net
