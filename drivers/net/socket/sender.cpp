#include "net/socket/sender.hpp"

#include <fmt/format.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "net/socket/linux.hpp"
#include "wire/icrc.hpp"

namespace spindrift::net {
namespace {

/// A socket may be full of packets for a host that does not answer ARP. After this long its frames
/// are dropped, so that those for other sockets can pass.
constexpr Duration max_wait_for_room = 5ms;

void add_control(msghdr& header, int level, int type, const auto& value) {
  auto* entry = reinterpret_cast<cmsghdr*>(static_cast<std::byte*>(header.msg_control) +
                                           header.msg_controllen);
  entry->cmsg_len = CMSG_LEN(sizeof value);
  entry->cmsg_level = level;
  entry->cmsg_type = type;
  std::memcpy(CMSG_DATA(entry), &value, sizeof value);
  header.msg_controllen += CMSG_SPACE(sizeof value);
}

template <class Address>
Address address_of(const wire::IpAddress& address) {
  Address raw{};
  std::memcpy(&raw, &address.bytes[address.bytes.size() - sizeof raw], sizeof raw);
  return raw;
}

/// The fields that the engine has written into its own IP header.
void add_ip_fields(msghdr& header, const wire::Envelope& envelope, std::uint32_t interface) {
  const bool is_v4 = envelope.source.is_v4();
  const int level = is_v4 ? int{IPPROTO_IP} : int{IPPROTO_IPV6};
  if (is_v4) {
    add_control(header, level, IP_PKTINFO,
                in_pktinfo{static_cast<int>(interface), address_of<in_addr>(envelope.source), {}});
  } else {
    add_control(header, level, IPV6_PKTINFO,
                in6_pktinfo{address_of<in6_addr>(envelope.source), interface});
  }
  if (envelope.traffic_class != 0)
    add_control(header, level, is_v4 ? IP_TOS : IPV6_TCLASS, int{envelope.traffic_class});
  if (envelope.hop_limit != default_hop_limit || envelope.destination.is_multicast())
    add_control(header, level, is_v4 ? IP_TTL : IPV6_HOPLIMIT, int{envelope.hop_limit});
  if (envelope.flow_label != 0)
    add_control(header, level, ipv6_flowinfo, htonl(envelope.flow_label));
}

bool has_waited_too_long(SendSocket& socket) {
  const auto now = std::chrono::steady_clock::now();
  if (!socket.full_since) socket.full_since = now;
  return now - *socket.full_since > max_wait_for_room;
}

}  // namespace

std::uint16_t Sender::source_port_for(std::uint16_t wanted, bool is_v4, bool names_core) {
  const SendSocket* socket = ports_.socket_for(wanted, is_v4, names_core);
  return socket != nullptr ? socket->port : wanted;
}

std::size_t Sender::transmit(std::span<const wire::Packet> frames) {
  std::size_t done = 0;
  while (done < frames.size()) {
    SendSocket* socket = describe(frames[done], 0, true);
    if (socket == nullptr) {
      report(errno, frames[done++]);
      continue;
    }
    std::size_t count = 1;
    while (count < std::min(max_batch, frames.size() - done) &&
           describe(frames[done + count], count, true) == socket) {
      ++count;
    }
    const std::size_t taken = send(*socket, frames.subspan(done, count));
    done += taken;
    if (taken < count) break;
  }
  return done;
}

SendSocket* Sender::describe(const wire::Packet& frame, std::size_t slot, bool with_offload) {
  const auto parsed = wire::parse_frame(frame.bytes());
  const auto interface = parsed ? interfaces_.find(parsed->envelope.vlan) : interfaces_.end();
  if (interface == interfaces_.end()) {
    errno = ENODEV;
    return nullptr;
  }
  const wire::Envelope& envelope = parsed->envelope;
  const bool is_v4 = envelope.source.is_v4();
  Message& message = messages_[slot];
  if (is_v4) {
    message.peer.v4 = {AF_INET, htons(udp_port_), address_of<in_addr>(envelope.destination), {}};
  } else {
    message.peer.v6 = {AF_INET6, htons(udp_port_), 0, address_of<in6_addr>(envelope.destination),
                       interface->second};
  }
  message.payload = {frame.buffer().data + (parsed->body.data() - frame.bytes().data()),
                     parsed->body.size() + wire::icrc_size};
  msghdr& header = headers_[slot].msg_hdr;
  header = {&message.peer, sizeof message.peer, &message.payload, 1, message.control.data(), 0, 0};
  add_ip_fields(header, envelope, interface->second);
  if (with_offload && frame.stride() != 0 && frame.stride() < message.payload.iov_len)
    add_control(header, IPPROTO_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(frame.stride()));
  return ports_.socket_for(envelope.source_port, is_v4, true);
}

std::size_t Sender::send(SendSocket& socket, std::span<const wire::Packet> frames) {
  std::size_t done = 0;
  while (done < frames.size()) {
    const int sent = ::sendmmsg(socket.descriptor.get(), &headers_[done],
                                static_cast<unsigned>(frames.size() - done), 0);
    if (sent > 0) {
      done += sent;
      socket.full_since.reset();
    } else if (errno == EAGAIN) {
      return has_waited_too_long(socket) ? frames.size() : done;
    } else if (errno == EIO && frames[done].stride() != 0) {
      send_in_pieces(frames[done], done);
      ++done;
    } else {
      report(errno, frames[done++]);
    }
  }
  return done;
}

/// Linux refuses segmentation offload through IPsec and, in older releases, on an interface that
/// cannot compute checksums. That depends on the route, so the next run tries again.
void Sender::send_in_pieces(const wire::Packet& run, std::size_t slot) {
  const int socket = describe(run, slot, false)->descriptor.get();
  const iovec& whole = messages_[slot].payload;
  std::span rest{static_cast<std::uint8_t*>(whole.iov_base), whole.iov_len};
  std::array<iovec, max_batch> pieces;
  std::array<mmsghdr, max_batch> headers;
  while (!rest.empty()) {
    unsigned count = 0;
    for (; count < max_batch && !rest.empty(); ++count) {
      pieces[count] = {rest.data(), std::min(rest.size(), run.stride())};
      rest = rest.subspan(pieces[count].iov_len);
      headers[count] = headers_[slot];
      headers[count].msg_hdr.msg_iov = &pieces[count];
    }
    // Pieces for which there is no room are lost, as in any full queue.
    if (::sendmmsg(socket, headers.data(), count, 0) < 0 && errno != EAGAIN)
      return report(errno, run);
  }
}

/// The frame is lost, and the transport will notice. The operator hears of each cause once.
void Sender::report(int error, const wire::Packet& frame) {
  if (error == ENOBUFS || !reported_errors_.insert(error).second) return;
  const char* hint = "";
  if (error == EPERM) hint = "; see this host's firewall";
  if (error == EADDRINUSE)
    hint = "; other programs hold the UDP source ports, so set `source_ports`";
  notify_(fmt::format("cannot send to {}: {}{}",
                      wire::ends_of(frame.bytes().data()).peer.to_string(),
                      std::generic_category().message(error), hint));
}

}  // namespace spindrift::net
