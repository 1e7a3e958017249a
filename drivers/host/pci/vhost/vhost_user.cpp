#include "host/pci/vhost/vhost_user.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "os/error.hpp"

namespace spindrift::pci::vhost {
namespace {

struct alignas(cmsghdr) DescriptorRoom {
  std::array<char, CMSG_SPACE(sizeof(int) * MemoryRegion::max_count)> bytes{};
};

void keep_descriptors(msghdr& header, std::vector<os::Descriptor>& descriptors) {
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(part) + at, sizeof number);
      descriptors.emplace_back(number);
    }
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0 || descriptors.size() > MemoryRegion::max_count)
    throw std::runtime_error("a message has more descriptors than can be taken");
}

}  // namespace

os::Descriptor Message::take_descriptor() {
  if (descriptors.size() != 1) throw std::runtime_error("a message lacks its one descriptor");
  return std::move(descriptors.front());
}

std::optional<Message> MessageReader::receive(const os::Descriptor& socket) {
  const Header& header = message_.header;
  if (!fill(socket, std::as_writable_bytes(std::span{&message_.header, 1}), 0)) return {};
  if ((header.flags & Header::version_mask) != Header::version ||
      header.size > Message::max_payload) {
    throw std::runtime_error("it does not speak vhost-user");
  }
  if (!fill(socket, std::span{message_.payload}.first(header.size), sizeof header)) return {};
  received_ = 0;
  return std::exchange(message_, {});
}

/// It reads no further than the part's end, because descriptors come with a message's first byte.
bool MessageReader::fill(const os::Descriptor& socket, std::span<std::byte> part,
                         std::size_t part_offset) {
  while (received_ < part_offset + part.size()) {
    const std::span rest = part.subspan(received_ - part_offset);
    iovec data{rest.data(), rest.size()};
    DescriptorRoom room;
    msghdr header{};
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = room.bytes.data();
    header.msg_controllen = room.bytes.size();
    const ssize_t count = ::recvmsg(socket.get(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EAGAIN) return false;
    if (count == 0 || (count < 0 && errno == ECONNRESET)) throw HungUp{};
    received_ += static_cast<std::size_t>(os::check(count, "recvmsg"));
    keep_descriptors(header, message_.descriptors);
  }
  return true;
}

void send_bytes(const os::Descriptor& socket, Request request, std::uint32_t flags,
                std::span<const std::byte> payload, std::span<const int> descriptors) {
  const Header head{request, flags | Header::version, static_cast<std::uint32_t>(payload.size())};
  std::array<std::byte, sizeof head + Message::max_payload> bytes{};
  std::memcpy(bytes.data(), &head, sizeof head);
  std::ranges::copy(payload, &bytes[sizeof head]);
  iovec data{bytes.data(), sizeof head + payload.size()};
  DescriptorRoom room;
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  if (!descriptors.empty()) {
    header.msg_control = room.bytes.data();
    header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  const ssize_t count = ::sendmsg(socket.get(), &header, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count < 0 && (errno == EPIPE || errno == ECONNRESET)) throw HungUp{};
  if (count < 0 && errno != EAGAIN) os::check(count, "sendmsg");
  if (std::cmp_not_equal(count, data.iov_len)) throw std::runtime_error("it has stopped reading");
}

}  // namespace spindrift::pci::vhost
