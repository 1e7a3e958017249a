#include "netlink/path_mtu.hpp"

#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>

#include <chrono>
#include <vector>

#include "netlink/netlink.hpp"
#include "netlink/sockets.hpp"
#include "os/entropy.hpp"
#include "os/poller.hpp"
#include "wire/bytes.hpp"

namespace spindrift::netlink {
namespace {

constexpr std::size_t smallest = 64;
constexpr std::size_t sizes_in_a_round = 18;  // Three rounds tell any two sizes apart.
constexpr int copies = 2;
constexpr Duration patience = 400ms;

/// Each ping's sequence number is its size.
class Pinger {
 public:
  Pinger(const wire::AddressPair& ends, std::uint32_t interface)
      : is_v4_(ends.peer.is_v4()),
        socket_(::socket(family_of(ends.peer), SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK,
                         is_v4_ ? int{IPPROTO_ICMP} : int{IPPROTO_ICMPV6})) {
    if (!socket_) return;
    // Pings are never fragmented, whatever the kernel believes of the path.
    const int probe = IP_PMTUDISC_PROBE;
    ::setsockopt(socket_.get(), is_v4_ ? int{IPPROTO_IP} : int{IPPROTO_IPV6},
                 is_v4_ ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, &probe, sizeof probe);
    if (::bind(socket_.get(), SocketAddress{ends.local.ip, 0, interface}.get(),
               SocketAddress::size) != 0 ||
        ::connect(socket_.get(), SocketAddress{ends.peer, 0, interface}.get(),
                  SocketAddress::size) != 0) {
      socket_ = {};
    }
  }

  void send(std::size_t size) const {
    std::vector<std::uint8_t> ping(size - (is_v4_ ? 20 : 40));
    const unsigned type = is_v4_ ? ICMP_ECHO << 8U : ICMP6_ECHO_REQUEST << 8U;
    const std::size_t sum = type + name_ + size;  // The kernel computes the checksum for IPv6.
    wire::Writer out{ping.data()};
    out.u16(type);
    out.u16(is_v4_ ? ~(sum + (sum >> 16)) : 0);
    out.u16(name_);
    out.u16(size);
    if (socket_) ::send(socket_.get(), ping.data(), ping.size(), 0);
  }

  /// Returns the largest size answered in time, or 0.
  std::size_t collect(std::size_t max_sent) const {
    using Clock = std::chrono::steady_clock;
    const auto end = Clock::now() + patience;
    std::size_t largest = 0;
    while (socket_ && largest < max_sent && Clock::now() < end) {
      if (os::wait_readable(socket_, std::max<Duration>(end - Clock::now(), {})))
        largest = std::max(largest, receive());
    }
    return largest;
  }

 private:
  std::size_t receive() const {
    std::array<std::uint8_t, 128> start{};
    if (::recv(socket_.get(), start.data(), start.size(), 0) <= 0) return 0;
    wire::Reader in{&start[is_v4_ ? 4 * (start[0] & 0xfU) : 0]};
    const bool is_answer = in.u8() == (is_v4_ ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY);
    in.skip(3);
    return is_answer && in.u16() == name_ ? in.u16() : 0;
  }

  bool is_v4_;
  os::Descriptor socket_;
  std::uint16_t name_ = static_cast<std::uint16_t>(os::random_bits() & 0x7fff);
};

}  // namespace

bool may_ping() {
  return static_cast<bool>(
      os::Descriptor{::socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_ICMP)});
}

std::optional<std::size_t> measure_path_mtu(const wire::AddressPair& ends, std::uint32_t interface,
                                            std::size_t limit) {
  const Pinger pinger{ends, interface};
  std::size_t passes = 0;
  for (std::size_t low = smallest, high = limit; low <= high;) {
    const std::size_t step = (high - low) / sizes_in_a_round + 1;
    for (int copy = 0; copy < copies; ++copy) {
      for (std::size_t size = low; size < high; size += step) pinger.send(size);
      pinger.send(high);
    }
    const std::size_t answered = pinger.collect(high);
    if (answered < low) break;
    passes = answered;
    low = answered + 1;
    high = std::min(high, answered + step - 1);
  }
  return passes > 0 ? std::optional{std::min(passes, limit)} : std::nullopt;
}

}  // namespace spindrift::netlink
