#include "net/socket/receiver.hpp"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "net/socket/linux.hpp"

namespace spindrift::net {
namespace {

/// A busy socket is read directly so many times between two questions to epoll.
constexpr unsigned max_direct_reads = 7;

template <class Value>
Value value_of(const cmsghdr& entry) {
  Value value{};
  std::memcpy(&value, CMSG_DATA(&entry), sizeof value);
  return value;
}

wire::IpAddress ip_of(in_addr address) { return wire::IpAddress::v4(ntohl(address.s_addr)); }
wire::IpAddress ip_of(const in6_addr& address) { return std::bit_cast<wire::IpAddress>(address); }

void read_peer(const sockaddr_in6& peer, wire::Envelope& envelope) {
  sockaddr_in v4{};
  std::memcpy(&v4, &peer, sizeof v4);
  envelope.source = v4.sin_family == AF_INET ? ip_of(v4.sin_addr) : ip_of(peer.sin6_addr);
  envelope.source_port = ntohs(v4.sin_port);  // Both families have the port in the same place.
}

void read_ip_field(const cmsghdr& entry, wire::Envelope& envelope) {
  const bool is_v4 = entry.cmsg_level == IPPROTO_IP;
  if (entry.cmsg_type == (is_v4 ? IP_PKTINFO : IPV6_PKTINFO)) {
    envelope.destination = is_v4 ? ip_of(value_of<in_pktinfo>(entry).ipi_addr)
                                 : ip_of(value_of<in6_pktinfo>(entry).ipi6_addr);
  } else if (entry.cmsg_type == (is_v4 ? IP_TTL : IPV6_HOPLIMIT)) {
    envelope.hop_limit = static_cast<std::uint8_t>(value_of<int>(entry));
  } else if (is_v4 && entry.cmsg_type == IP_TOS) {
    envelope.traffic_class = value_of<std::uint8_t>(entry);
  } else if (!is_v4 && entry.cmsg_type == ipv6_flowinfo) {
    const std::uint32_t word = ntohl(value_of<std::uint32_t>(entry));
    envelope.traffic_class = static_cast<std::uint8_t>(word >> 20);
    envelope.flow_label = word & 0xfffff;
  }
}

/// Drops datagrams for which there is no buffer, as an adapter would. Left in their socket, they
/// would keep the core from sleeping.
void discard(const os::Descriptor& socket) {
  std::array<mmsghdr, 64> nowhere{};
  ::recvmmsg(socket.get(), nowhere.data(), nowhere.size(), 0, nullptr);
}

/// Makes a frame of a UDP payload, with what the kernel says of its headers.
void restore_headers(wire::Packet& payload, msghdr& header, wire::Vlan vlan) {
  wire::Envelope envelope{.vlan = vlan};
  read_peer(*static_cast<const sockaddr_in6*>(header.msg_name), envelope);
  for (cmsghdr* entry = CMSG_FIRSTHDR(&header); entry != nullptr;
       entry = CMSG_NXTHDR(&header, entry)) {
    if (entry->cmsg_level != IPPROTO_UDP) {
      read_ip_field(*entry, envelope);
    } else if (const std::size_t stride = value_of<int>(*entry); stride < payload.size()) {
      payload.set_stride(stride);
    }
  }
  if (envelope.destination.is_multicast())
    envelope.destination_mac = wire::multicast_mac(envelope.destination);
  wire::prepend_headers(payload, envelope);
}

/// Makes a frame of an IPv4 packet, which keeps its own header.
void add_link_header(wire::Packet& packet, wire::Vlan vlan, std::uint16_t udp_port) {
  if (constexpr std::size_t port_at = sizeof(iphdr) + offsetof(udphdr, dest);
      packet.size() >= sizeof(iphdr) + sizeof(udphdr) &&
      wire::Reader{packet.data() + port_at}.u16() == udp_port) {
    wire::Writer{packet.data() + port_at}.u16(wire::roce_port);
  }
  wire::Writer{packet.prepend(2)}.u16(ETHERTYPE_IP);
  if (vlan != wire::Vlan::none) {
    wire::Writer tag{packet.prepend(wire::vlan_tag_size)};
    tag.u16(ETHERTYPE_VLAN);
    tag.u16(static_cast<std::uint16_t>(vlan));
  }
  wire::set_macs(packet.prepend(2 * sizeof(wire::MacAddress)), {}, {});
}

}  // namespace

Receiver::Receiver(wire::PacketPool& pool, std::uint16_t udp_port)
    : pool_(pool), udp_port_(udp_port) {}

void Receiver::add(os::Descriptor socket, const Inlet& inlet, Kind kind) {
  sources_.emplace_back(poller_, std::move(socket), inlet, kind);
}

void Receiver::remove(const Inlet& inlet) {
  sources_.remove_if([&](const Source& source) { return source.inlet == inlet; });
  last_busy_ = nullptr;
  is_steady_ = false;
  direct_reads_left_ = 0;
}

void Receiver::forsake() noexcept {
  // Ending a watch would end the parent's, since the two share their epoll.
  for (const Source& source : sources_) ::close(source.watch.descriptor().get());
}

void Receiver::put_off() {
  if (std::exchange(may_put_off_, false)) polls_to_skip_ = 2;
}

void Receiver::before_sleep() {
  polls_to_skip_ = 0;
  has_slept_ = true;
}

std::size_t Receiver::receive(std::span<wire::Packet> frames) {
  if (polls_to_skip_ > 0) {
    --polls_to_skip_;
    return 0;
  }
  may_put_off_ = true;
  Allowance allowance{frames};
  const bool is_direct = direct_reads_left_ > 0;
  if (is_direct) {
    --direct_reads_left_;
    while (read(*last_busy_, max_batch, allowance) && !allowance.is_spent()) {
    }
  }
  // If that socket is empty after a sleep, another socket may have woken the core.
  const bool has_slept = std::exchange(has_slept_, false);
  if (!is_direct || (has_slept && allowance.bytes == 0)) read_all_ready(allowance);
  // All that had come has been read, and the next burst may well be the one that sends the reply.
  if (allowance.bytes > 0 && allowance.bytes <= wire::buffer_room) polls_to_skip_ = 1;
  return frames.size() - allowance.frames.size();
}

void Receiver::read_all_ready(Allowance& allowance) {
  const std::span ready = poller_.wait(Duration{});
  const Source* before = last_busy_;
  // Taking a share from each socket keeps roughly to the order of arrival.
  const std::size_t share =
      std::max<std::size_t>(max_batch / std::max<std::size_t>(ready.size(), 1), 1);
  std::array<const Source*, os::Poller::max_events> unread;
  std::size_t count = 0;
  for (const epoll_event& event : ready)
    unread[count++] = reinterpret_cast<const Source*>(event.data.u64);
  for (std::size_t wanted = share; count > 0 && !allowance.is_spent();) {
    const std::size_t turn = ++first_turn_ % count;
    last_busy_ = unread[turn];
    const std::size_t bytes_before = allowance.bytes;
    if (!read(*last_busy_, wanted, allowance)) unread[turn] = unread[--count];
    // Without GRO, datagrams are small and worth reading many at a time.
    wanted = allowance.bytes - bytes_before < wanted * wire::buffer_room ? max_batch : share;
  }
  if (!ready.empty()) is_steady_ = ready.size() == 1 && last_busy_ == before;
  direct_reads_left_ = is_steady_ ? max_direct_reads : 0;
}

bool Receiver::read(const Source& source, std::size_t wanted, Allowance& allowance) {
  const std::size_t room = fill_slots(std::min(wanted, allowance.frames.size()));
  if (room == 0 && !allowance.frames.empty()) {
    discard(source.watch.descriptor());
    return false;
  }
  const int result = ::recvmmsg(source.watch.descriptor().get(), headers_.data(),
                                static_cast<unsigned>(room), 0, nullptr);
  const std::size_t count = std::max(result, 0);
  for (std::size_t slot = 0; slot < count; ++slot) {
    allowance.bytes += headers_[slot].msg_len;
    if (wire::Packet frame = take_frame(source, slot)) {
      allowance.frames.front() = std::move(frame);
      allowance.frames = allowance.frames.subspan(1);
    }
  }
  return count > 0 && count == room;
}

/// Buffers are taken only now, so that they are the ones that the last poll's runs have just left.
std::size_t Receiver::fill_slots(std::size_t wanted) {
  for (std::size_t index = 0; index < wanted; ++index) {
    Slot& slot = slots_[index];
    if (!slot.buffer) slot.buffer = pool_.allocate_run();
    if (!slot.buffer) return index;
    slot.payload = {slot.buffer.data(), wire::run_room};
    headers_[index].msg_hdr = {&slot.peer, sizeof slot.peer,    &slot.payload,
                               1,          slot.control.data(), slot.control.size(),
                               0};
  }
  return wanted;
}

wire::Packet Receiver::take_frame(const Source& source, std::size_t slot) {
  mmsghdr& header = headers_[slot];
  if ((header.msg_hdr.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) return {};
  wire::Packet& buffer = slots_[slot].buffer;
  wire::Packet frame;
  if (header.msg_len <= wire::buffer_room) frame = pool_.copy_of({buffer.data(), header.msg_len});
  if (!frame) {
    frame = std::move(buffer);
    frame.append(header.msg_len);
  }
  if (source.kind == Kind::raw) {
    add_link_header(frame, source.inlet.address.vlan, udp_port_);
  } else {
    restore_headers(frame, header.msg_hdr, source.inlet.address.vlan);
  }
  return frame;
}

}  // namespace spindrift::net
