#include "host/pci/vhost/vhost_user.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "os/error.hpp"
#include "os/message_header.hpp"

namespace spindrift::pci::vhost {

using SocketHeader = os::MessageHeader<MemoryRegion::max_count>;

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
    SocketHeader header{part.subspan(received_ - part_offset)};
    const ssize_t count = ::recvmsg(socket.get(), header.get(), MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EAGAIN) return false;
    if (count == 0 || (count < 0 && errno == ECONNRESET)) throw HungUp{};
    received_ += static_cast<std::size_t>(os::check(count, "recvmsg"));
    header.take_descriptors(message_.descriptors);
    if (header.has_lost_descriptors() || message_.descriptors.size() > MemoryRegion::max_count)
      throw std::runtime_error("a message has more descriptors than can be taken");
  }
  return true;
}

void send_bytes(const os::Descriptor& socket, Request request, std::uint32_t flags,
                std::span<const std::byte> payload, std::span<const int> descriptors) {
  const Header head{request, flags | Header::version, static_cast<std::uint32_t>(payload.size())};
  std::array<std::byte, sizeof head + Message::max_payload> bytes{};
  std::memcpy(bytes.data(), &head, sizeof head);
  std::ranges::copy(payload, &bytes[sizeof head]);
  const std::size_t size = sizeof head + payload.size();
  SocketHeader header{std::span{bytes}.first(size), descriptors};
  const ssize_t count = ::sendmsg(socket.get(), header.get(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count < 0 && (errno == EPIPE || errno == ECONNRESET)) throw HungUp{};
  if (count < 0 && errno != EAGAIN) os::check(count, "sendmsg");
  if (std::cmp_not_equal(count, size)) throw std::runtime_error("it has stopped reading");
}

}  // namespace spindrift::pci::vhost
