// The kernel's routing socket, through libmnl.
#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "wire/address.hpp"

namespace spindrift::netlink {

std::uint8_t family_of(const wire::IpAddress& address);

/// A message's attributes, or those nested in one.
class Attributes {
 public:
  Attributes(const nlmsghdr& message, std::size_t header_size);

  Attributes nested(std::uint16_t type) const { return Attributes{bytes(type)}; }
  /// The result is empty if the attribute is absent.
  std::span<const std::uint8_t> bytes(std::uint16_t type) const;
  std::string text(std::uint16_t type) const;
  std::optional<wire::IpAddress> address(std::uint16_t type) const;

  template <class T>
  std::optional<T> value(std::uint16_t type) const {
    const auto found = bytes(type);
    if (found.size() != sizeof(T)) return {};
    T result{};
    std::memcpy(&result, found.data(), sizeof result);
    return result;
  }

 private:
  explicit Attributes(std::span<const std::uint8_t> all) : all_(all) {}

  std::span<const std::uint8_t> all_;
};

template <class Header>
const Header& header_of(const nlmsghdr& message) {
  return *static_cast<const Header*>(mnl_nlmsg_get_payload(&message));
}

class Request {
 public:
  template <class Header>
  Request(std::uint16_t type, unsigned flags, const Header& header) {
    mnl_nlmsg_put_header(buffer_.data());
    message().nlmsg_type = type;
    message().nlmsg_flags = static_cast<std::uint16_t>(NLM_F_REQUEST | flags);
    std::memcpy(mnl_nlmsg_put_extra_header(&message(), sizeof header), &header, sizeof header);
  }

  Request& with(std::uint16_t type, std::span<const std::uint8_t> bytes);
  Request& with(std::uint16_t type, std::uint32_t value);
  nlmsghdr& message() { return *reinterpret_cast<nlmsghdr*>(buffer_.data()); }

 private:
  alignas(nlmsghdr) std::array<char, 256> buffer_{};
};

class Netlink {
 public:
  using Visitor = std::function<void(const nlmsghdr&)>;

  /// `groups` are the RTMGRP_* to hear about.
  explicit Netlink(unsigned groups = 0);

  int descriptor() const { return mnl_socket_get_fd(socket_.get()); }
  /// Visits the answers. Returns an errno, which is EINTR for a dump that a change has spoilt.
  int ask(Request request, const Visitor& visit = {});
  /// Visits the notifications that have come. Returns false if some were lost.
  bool read_notifications(const Visitor& visit) const;

 private:
  struct Close {
    void operator()(mnl_socket* socket) const { mnl_socket_close(socket); }
  };

  std::unique_ptr<mnl_socket, Close> socket_;
  std::uint32_t sequence_ = 0;
};

}  // namespace spindrift::netlink
