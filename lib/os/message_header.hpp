#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "base/non_movable.hpp"
#include "os/descriptor.hpp"

namespace spindrift::os {

/// What sendmsg and recvmsg take, for one buffer and up to `Capacity` descriptors.
template <std::size_t Capacity>
class MessageHeader : NonMovable {
 public:
  /// This one is for receiving.
  explicit MessageHeader(std::span<std::byte> buffer) : data_{buffer.data(), buffer.size()} {
    header_.msg_iov = &data_;
    header_.msg_iovlen = 1;
    header_.msg_control = ancillary_.data();
    header_.msg_controllen = ancillary_.size();
  }

  MessageHeader(std::span<const std::byte> message, std::span<const int> descriptors)
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): sendmsg only reads it
      : MessageHeader({const_cast<std::byte*>(message.data()), message.size()}) {
    header_.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&header_);
    if (rights == nullptr) return;
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }

  msghdr* get() { return &header_; }
  bool has_lost_descriptors() const { return (header_.msg_flags & MSG_CTRUNC) != 0; }

  /// Adds those that have been received.
  void take_descriptors(std::vector<Descriptor>& into) {
    for (cmsghdr* part = CMSG_FIRSTHDR(get()); part != nullptr; part = CMSG_NXTHDR(get(), part)) {
      if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
      for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
        int number = -1;
        std::memcpy(&number, CMSG_DATA(part) + at, sizeof number);
        into.emplace_back(number);
      }
    }
  }

 private:
  iovec data_;
  msghdr header_{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int) * Capacity)> ancillary_{};
};

}  // namespace spindrift::os
