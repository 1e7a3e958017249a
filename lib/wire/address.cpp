#include "wire/address.hpp"

#include <arpa/inet.h>

namespace spindrift::wire {
namespace {

constexpr std::size_t v4_offset = 12;

}  // namespace

IpAddress IpAddress::v4(std::uint32_t host_order) {
  IpAddress address;
  Writer out{address.bytes.data()};
  out.u64(0);
  out.u64(std::uint64_t{0xffff} << 32 | host_order);
  return address;
}

IpAddress IpAddress::from_wire(std::span<const std::uint8_t> bytes) {
  if (bytes.size() == 4) return v4(Reader{bytes.data()}.u32());
  IpAddress address;
  Reader{bytes.data()}.bytes(address.bytes);
  return address;
}

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  IpAddress address = v4(0);
  const bool is_valid = inet_pton(AF_INET, text.c_str(), &address.bytes[v4_offset]) == 1 ||
                        inet_pton(AF_INET6, text.c_str(), address.bytes.data()) == 1;
  return is_valid ? std::optional{address} : std::nullopt;
}

std::string IpAddress::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(is_v4() ? AF_INET : AF_INET6, on_wire().data(), text.data(), text.size());
}

MacAddress emulated_mac(const IpAddress& address) {
  const auto& bytes = address.bytes;
  return {0x02, 0x00, bytes[12], bytes[13], bytes[14], bytes[15]};
}

MacAddress multicast_mac(const IpAddress& group) {
  const auto& bytes = group.bytes;
  if (!group.is_v4()) return {0x33, 0x33, bytes[12], bytes[13], bytes[14], bytes[15]};
  return {0x01, 0x00, 0x5e, static_cast<std::uint8_t>(bytes[13] & 0x7f), bytes[14], bytes[15]};
}

}  // namespace spindrift::wire
