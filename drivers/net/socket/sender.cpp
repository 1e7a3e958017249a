#include "net/socket/sender.hpp"

#include <fmt/format.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "base/allocation.hpp"
#include "net/socket/linux.hpp"
#include "wire/icrc.hpp"
#include "wire/stretch.hpp"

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

/// Passes on the fields that the engine has written into its own IP header.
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

iovec payload_of(const wire::Packet& frame) {
  const std::size_t offset = wire::body_offset(frame.bytes().data());
  return {frame.buffer().data + offset, frame.size() - offset};
}

bool may_be_a_segment(const wire::Packet& frame) {
  return frame.stride() == 0 && frame.buffer().may_join_a_run;
}

/// Returns how many frames from the first on have the same headers, and so the same size.
std::size_t count_segments(std::span<const wire::Packet> frames) {
  const wire::ByteView first = frames.front().bytes();
  const wire::ByteView headers = first.first(wire::body_offset(first.data()));
  const std::size_t limit =
      std::min(frames.size(), wire::max_run_size / (first.size() - headers.size()));
  std::size_t count = 0;
  while (count < limit && frames[count].size() == first.size() && may_be_a_segment(frames[count]) &&
         std::memcmp(frames[count].bytes().data(), headers.data(), headers.size()) == 0) {
    ++count;
  }
  return std::max<std::size_t>(count, 1);
}

/// Returns zero for a lone datagram.
std::size_t segment_size_of(std::span<const wire::Packet> frames) {
  return frames.size() > 1 ? payload_of(frames.front()).iov_len : frames.front().stride();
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
    const auto batch = frames.subspan(done, std::min(max_batch, frames.size() - done));
    SendSocket* socket = describe(batch, 0, payloads_.data());
    if (socket == nullptr) {
      report(errno, frames[done++]);
      continue;
    }
    std::size_t count = 1;
    std::size_t described = messages_[0].frames.size();
    while (described < batch.size() &&
           describe(batch.subspan(described), count, &payloads_[described]) == socket) {
      described += messages_[count++].frames.size();
    }
    const std::size_t taken = send(*socket, count);
    done += taken;
    if (taken < described) break;
  }
  return done;
}

SendSocket* Sender::describe(std::span<const wire::Packet> frames, std::size_t slot,
                             iovec* payloads) {
  const wire::Packet& frame = frames.front();
  const auto parsed = wire::parse_frame(frame.bytes());
  const auto interface =
      parsed ? exits_.find({parsed->envelope.source, parsed->envelope.vlan}) : exits_.end();
  if (interface == exits_.end()) {
    errno = EADDRNOTAVAIL;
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
  message.frames = frames.first(count_segments(frames));
  std::ranges::transform(message.frames, payloads, payload_of);
  msghdr& header = headers_[slot].msg_hdr;
  header = {&message.peer,
            sizeof message.peer,
            payloads,
            message.frames.size(),
            message.control.data(),
            0,
            0};
  add_ip_fields(header, envelope, interface->second);
  // This goes last, so that it can be taken off again.
  if (const std::size_t size = segment_size_of(message.frames); size != 0)
    add_control(header, IPPROTO_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(size));
  return ports_.socket_for(envelope.source_port, is_v4, true);
}

std::size_t Sender::send(SendSocket& socket, std::size_t count) {
  std::size_t done = 0;
  while (done < count) {
    const int sent = ::sendmmsg(socket.descriptor.get(), &headers_[done],
                                static_cast<unsigned>(count - done), 0);
    if (sent > 0) {
      done += sent;
      socket.full_since.reset();
    } else if (errno == EAGAIN) {
      if (!has_waited_too_long(socket)) break;
      done = count;
    } else if (errno == EIO && segment_size_of(messages_[done].frames) != 0) {
      send_in_pieces(socket, done++);
    } else {
      report(errno, messages_[done++].frames.front());
    }
  }
  std::size_t frames = 0;
  for (const Message& message : std::span{messages_}.first(done)) frames += message.frames.size();
  return frames;
}

/// Linux refuses segmentation offload through IPsec and, in older releases, on an interface that
/// cannot compute checksums. That depends on the route, so the next run tries again.
void Sender::send_in_pieces(const SendSocket& socket, std::size_t slot) {
  mmsghdr whole = headers_[slot];
  whole.msg_hdr.msg_controllen -= CMSG_SPACE(sizeof(std::uint16_t));
  const std::size_t size = segment_size_of(messages_[slot].frames);
  std::array<iovec, wire::max_run_packets> pieces;
  std::array<mmsghdr, wire::max_run_packets> headers;
  unsigned count = 0;
  for (const iovec& payload : std::span{whole.msg_hdr.msg_iov, whole.msg_hdr.msg_iovlen}) {
    for (std::size_t at = 0; at < payload.iov_len && count < pieces.size(); at += size, ++count) {
      pieces[count] = {static_cast<std::uint8_t*>(payload.iov_base) + at,
                       std::min(payload.iov_len - at, size)};
      headers[count] = whole;
      headers[count].msg_hdr.msg_iov = &pieces[count];
      headers[count].msg_hdr.msg_iovlen = 1;
    }
  }
  // Pieces for which there is no room are lost, as in any full queue.
  if (::sendmmsg(socket.descriptor.get(), headers.data(), count, 0) < 0 && errno != EAGAIN)
    report(errno, messages_[slot].frames.front());
}

/// The frame is lost, and the transport will notice. The operator hears of each cause once.
void Sender::report(int error, const wire::Packet& frame) {
  if (error == ENOBUFS || reported_errors_.contains(error)) return;
  const char* hint = "";
  if (error == EPERM) hint = "; see this host's firewall";
  if (error == EMSGSIZE) hint = "; the interface that has the address has a smaller MTU";
  if (error == EADDRINUSE)
    hint = "; other programs hold the UDP source ports, so set `source_ports`";
  try_allocating([&] {
    notify_(fmt::format("cannot send to {}: {}{}",
                        wire::ends_of(frame.bytes().data()).peer.to_string(),
                        std::generic_category().message(error), hint));
    reported_errors_.insert(error);
  });
}

}  // namespace spindrift::net
