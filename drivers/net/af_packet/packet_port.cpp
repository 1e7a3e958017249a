#include "net/af_packet/packet_port.hpp"

#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <rte_ethdev.h>
#include <rte_log.h>
#include <sys/mman.h>

#include <numeric>

#include "os/alarm.hpp"
#include "os/error.hpp"

namespace spindrift::dpdk {
namespace {

constexpr std::size_t max_frames = 2048;

/// A block is a whole number of pages, so that a ring has no gaps. Arm's pages may be of 64 KiB.
std::size_t frames_in_a_block() {
  const auto page_size = static_cast<std::size_t>(::getpagesize());
  return page_size / std::gcd(page_size, PacketRing::frame_size);
}

/// The kernel has taken any VLAN tag off by the time that this runs.
void accept_only_roce(int socket) {
  constexpr auto packet_type = static_cast<std::uint32_t>(SKF_AD_OFF + SKF_AD_PKTTYPE);
  constexpr std::uint32_t ip = wire::ethernet_header_size;
  std::array program = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, packet_type),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 12, 0),
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, ip - 2),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IP, 0, 4),
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ip + 9),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_UDP, 0, 8),
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, ip + 22),
      BPF_STMT(BPF_JMP | BPF_JA, 4),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IPV6, 0, 5),
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ip + 6),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_UDP, 0, 3),
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, ip + 42),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, wire::roce_port, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, ~0U),
      BPF_STMT(BPF_RET | BPF_K, 0),
  });
  const sock_fprog filter{program.size(), program.data()};
  os::check(::setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter),
            "cannot filter the socket");
}

/// Starting sets the interface's MAC address to what it is, and for that the kernel drops all its
/// neighbours, permanent ones too. The driver does it through its first socket, so for the moment
/// it gets one that refuses.
void start_without_setting_mac(const Ethdev& port, int first_socket) {
  const os::Descriptor real = os::duplicate(first_socket);
  os::check(::dup2(os::create_alarm().get(), first_socket), "dup2");
  rte_log_set_level_pattern("pmd.net.af_packet", RTE_LOG_CRIT);
  port.start();
  rte_log_set_level_pattern("pmd.net.af_packet", RTE_LOG_ERR);
  os::check(::dup2(real.get(), first_socket), "dup2");
}

/// The driver's sockets took every kind of frame until they had their filter.
void discard_arrivals(const Ethdev& port) {
  for (std::uint16_t queue = 0; queue < port.queues(); ++queue) {
    rte_mbuf* frame = nullptr;
    for (std::size_t count = 0;
         count < max_frames && rte_eth_rx_burst(port.id(), queue, &frame, 1) > 0; ++count) {
      rte_pktmbuf_free(frame);
    }
  }
}

}  // namespace

PacketRing PacketRing::max_for(std::size_t queues) {
  for (PacketRing ring{max_frames}; ring.frames > frames_in_a_block(); ring.frames /= 2) {
    const std::size_t size = 2 * queues * ring.size();
    void* trial = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    if (trial == MAP_FAILED) continue;
    ::munmap(trial, size);
    return ring;
  }
  return {frames_in_a_block()};
}

std::unique_ptr<Ethdev> open_packet_port(const netlink::NetworkInterface& interface,
                                         std::uint16_t queues, PacketRing ring, MbufPool& pool) {
  // Frames go through the queueing discipline, which shares the link with the kernel's own traffic.
  // The name goes last, because to DPDK a bracket in it would open a list.
  const std::string arguments =
      fmt::format("qpairs={},blocksz={},framesz={},framecnt={},qdisc_bypass=0,iface={}", queues,
                  frames_in_a_block() * PacketRing::frame_size, PacketRing::frame_size, ring.frames,
                  interface.name);
  return std::make_unique<Ethdev>(
      Ethdev::create("net_af_packet", arguments), pool,
      Ethdev::Setup{.queues = queues, .is_promiscuous = interface.is_promiscuous});
}

void start_packet_port(const Ethdev& port, std::span<const int> sockets) {
  for (const int socket : sockets) {
    accept_only_roce(socket);
    const int room = 4 << 20;
    if (::setsockopt(socket, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof room) != 0) {
      ::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    }
  }
  start_without_setting_mac(port, sockets.front());
  discard_arrivals(port);
}

}  // namespace spindrift::dpdk
