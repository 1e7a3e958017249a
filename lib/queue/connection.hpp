#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "queue/requests.hpp"

namespace spindrift::queue {

inline constexpr std::size_t largest_message = 512;

/// A header and the structure after it, as bytes.
template <class Header, class Body>
std::array<std::byte, sizeof(Header) + sizeof(Body)> encode(const Header& header,
                                                            const Body& body) {
  std::array<std::byte, sizeof(Header) + sizeof(Body)> message{};
  std::memcpy(message.data(), &header, sizeof header);
  if constexpr (!std::is_empty_v<Body>) {
    std::memcpy(message.data() + sizeof header, &body, sizeof body);
  }
  return message;
}

/// Pads a short message with zeros, and ignores the end of a long one.
template <class T>
T decode(std::span<const std::byte> bytes) {
  std::array<std::byte, sizeof(T)> padded{};
  std::ranges::copy(bytes.first(std::min(bytes.size(), padded.size())), padded.begin());
  return std::bit_cast<T>(padded);
}

/// The client's end of the control socket. One call at a time.
class Connection {
 public:
  explicit Connection(const std::string& run_directory);
  explicit Connection(os::Descriptor socket) : socket_(std::move(socket)) {}

  /// Throws std::system_error with the engine's errno, or with EIO if the engine is gone.
  template <class Request>
  typename Request::Reply call(const Request& request, std::span<const int> descriptors = {}) {
    return decode<typename Request::Reply>(
        exchange(encode(RequestHeader{.operation = Request::operation}, request), descriptors));
  }

  /// A descriptor that came with the last reply.
  os::Descriptor take_descriptor(std::size_t index);
  const os::Descriptor& socket() const { return socket_; }

 private:
  std::span<const std::byte> exchange(std::span<const std::byte> request,
                                      std::span<const int> descriptors);

  os::Descriptor socket_;
  std::array<std::byte, largest_message> reply_{};
  std::vector<os::Descriptor> received_;
};

}  // namespace spindrift::queue
