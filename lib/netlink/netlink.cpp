#include "netlink/netlink.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "base/allocation.hpp"
#include "os/error.hpp"

namespace spindrift::netlink {
namespace {

/// Visits each message of one datagram. Returns false, with errno set, if there is none.
bool receive(int socket, int flags, const Netlink::Visitor& visit) {
  alignas(nlmsghdr) std::array<char, 32768> buffer;
  auto left = static_cast<int>(
      os::retrying([&] { return ::recv(socket, buffer.data(), buffer.size(), flags); }));
  if (left < 0) return false;
  for (const auto* message = reinterpret_cast<const nlmsghdr*>(buffer.data());
       mnl_nlmsg_ok(message, left); message = mnl_nlmsg_next(message, &left)) {
    visit(*message);
  }
  return true;
}

}  // namespace

std::uint8_t family_of(const wire::IpAddress& address) {
  return address.is_v4() ? AF_INET : AF_INET6;
}

Attributes::Attributes(const nlmsghdr& message, std::size_t header_size)
    : all_(static_cast<const std::uint8_t*>(mnl_nlmsg_get_payload_offset(&message, header_size)),
           static_cast<const std::uint8_t*>(mnl_nlmsg_get_payload_tail(&message))) {}

std::span<const std::uint8_t> Attributes::bytes(std::uint16_t type) const {
  const std::uint8_t* end = all_.data() + all_.size();
  for (const auto* each = reinterpret_cast<const nlattr*>(all_.data());
       mnl_attr_ok(each, static_cast<int>(end - reinterpret_cast<const std::uint8_t*>(each)));
       each = mnl_attr_next(each)) {
    if (mnl_attr_get_type(each) != type) continue;
    return {static_cast<const std::uint8_t*>(mnl_attr_get_payload(each)),
            mnl_attr_get_payload_len(each)};
  }
  return {};
}

std::string Attributes::text(std::uint16_t type) const {
  const auto found = bytes(type);
  return {found.begin(), std::ranges::find(found, 0)};
}

std::optional<wire::IpAddress> Attributes::address(std::uint16_t type) const {
  auto found = bytes(type);
  // RTA_VIA has the family in front of the address.
  if (found.size() == 6 || found.size() == 18) found = found.subspan(2);
  if (found.size() != 4 && found.size() != 16) return {};
  return wire::IpAddress::from_wire(found);
}

Request& Request::with(std::uint16_t type, std::span<const std::uint8_t> bytes) {
  mnl_attr_put(&message(), type, bytes.size(), bytes.data());
  return *this;
}

Request& Request::with(std::uint16_t type, std::uint32_t value) {
  mnl_attr_put_u32(&message(), type, value);
  return *this;
}

Netlink::Netlink(unsigned groups) : socket_(mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC)) {
  os::check(socket_ ? mnl_socket_bind(socket_.get(), groups, MNL_SOCKET_AUTOPID) : -1, "netlink");
}

int Netlink::ask(Request request, const Visitor& visit) {
  nlmsghdr& question = request.message();
  question.nlmsg_flags |= NLM_F_ACK;  // A dump ends with NLMSG_DONE in place of the ACK.
  question.nlmsg_seq = ++sequence_;
  if (mnl_socket_sendto(socket_.get(), &question, question.nlmsg_len) < 0) return errno;

  std::optional<int> outcome;
  bool is_spoilt = false;
  bool had_memory = true;
  const auto on_answer = [&](const nlmsghdr& answer) {
    if (answer.nlmsg_seq != sequence_) return;
    is_spoilt |= (answer.nlmsg_flags & NLM_F_DUMP_INTR) != 0;
    if (answer.nlmsg_type == NLMSG_ERROR || answer.nlmsg_type == NLMSG_DONE) {
      outcome = -header_of<int>(answer);
    } else if (visit && had_memory) {
      had_memory = try_allocating([&] { visit(answer); });
    }
  };
  while (!outcome) {
    if (!receive(descriptor(), 0, std::cref(on_answer))) return errno;
  }
  // It throws only now, because the socket takes no other dump until this one has been read.
  if (!had_memory) throw std::bad_alloc{};
  return is_spoilt ? EINTR : *outcome;
}

bool Netlink::read_notifications(const Visitor& visit) const {
  bool is_complete = true;
  while (true) {
    if (receive(descriptor(), MSG_DONTWAIT, visit)) continue;
    if (errno != ENOBUFS) return is_complete;
    is_complete = false;
  }
}

}  // namespace spindrift::netlink
