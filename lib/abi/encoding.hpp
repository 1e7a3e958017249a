// Requests and replies as the bytes that cross the control socket.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

namespace spindrift::abi {

inline constexpr std::size_t max_message = 512;

/// Returns a header and the structure after it, as bytes.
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

}  // namespace spindrift::abi
