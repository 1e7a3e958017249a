#include "net/raw_socket/stray_receiver.hpp"

#include <linux/filter.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "netlink/sockets.hpp"
#include "os/error.hpp"

namespace spindrift::dpdk {
namespace {

constexpr int stray_buffer_bytes = 8 << 20;
/// A poll is a system call, which a busy core makes only this seldom while none finds anything.
constexpr unsigned polls_between_tries = 32;

/// A raw socket's filter sees the packet from its IP header on.
std::vector<sock_filter> filter_for_roce_on(const std::vector<std::uint32_t>& interfaces) {
  constexpr auto interface = static_cast<std::uint32_t>(SKF_AD_OFF + SKF_AD_IFINDEX);
  std::vector<sock_filter> program{
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, sizeof(iphdr) + offsetof(udphdr, dest)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, wire::roce_port, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, 0),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, interface),
  };
  for (const std::uint32_t each : interfaces) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, each, 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, ~0U));
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, 0));
  return program;
}

}  // namespace

StrayReceiver::StrayReceiver(const netlink::Attachment& attachment, std::size_t frame_limit,
                             wire::PacketPool& pool, os::Poller& sleeper)
    : mac_(attachment.mac), frame_limit_(frame_limit), pool_(pool) {
  std::vector<sock_filter> program = filter_for_roce_on(attachment.siblings);
  const sock_fprog filter{static_cast<std::uint16_t>(program.size()), program.data()};
  for (const netlink::ServedAddress& each : attachment.addresses) {
    if (!each.address.ip.is_v4() || each.address.vlan != wire::Vlan::none) continue;
    os::Descriptor socket{::socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_UDP)};
    if (!socket || !netlink::try_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, filter) ||
        !netlink::bind_to(socket, each.address.ip, 0, each.scope)) {
      os::check(-1, "cannot listen for frames that arrive on other interfaces");
    }
    netlink::ask_for_buffer(socket, SO_RCVBUFFORCE, SO_RCVBUF, stray_buffer_bytes);
    // Until it had its filter, it took every UDP packet of the host.
    while (::recv(socket.get(), nullptr, 0, 0) >= 0) {
    }
    sockets_.emplace_back(sleeper, std::move(socket), 0);
  }
}

std::size_t StrayReceiver::receive(std::span<wire::Packet> frames) {
  has_just_found_none_ = false;
  if (polls_to_skip_ > 0) {
    --polls_to_skip_;
    return 0;
  }
  std::array<std::uint8_t, wire::buffer_room> bytes;
  wire::set_macs(bytes.data(), mac_, {});
  wire::Writer{&bytes[2 * sizeof mac_]}.u16(ETHERTYPE_IP);
  const auto packet = std::span{bytes}.subspan(wire::ethernet_header_size);
  std::size_t count = 0;
  std::size_t read = 0;
  for (const os::Poller::Watch& socket : sockets_) {
    for (; read < frames.size(); ++read) {
      const ssize_t size =
          ::recv(socket.descriptor().get(), packet.data(), packet.size(), MSG_TRUNC);
      if (size < 0) break;
      if (static_cast<std::size_t>(size) > std::min(frame_limit_, packet.size())) continue;
      if (wire::Packet frame = pool_.copy_of({bytes.data(), wire::ethernet_header_size + size}))
        frames[count++] = std::move(frame);
    }
  }
  has_just_found_none_ = read == 0 && !frames.empty();
  if (has_just_found_none_) polls_to_skip_ = polls_between_tries;
  return count;
}

bool StrayReceiver::before_sleep() {
  polls_to_skip_ = 0;
  return !has_just_found_none_;
}

}  // namespace spindrift::dpdk
