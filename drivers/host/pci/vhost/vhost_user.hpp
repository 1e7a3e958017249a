// The messages of the vhost-user protocol, and a socket that carries them without ever waiting.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "os/descriptor.hpp"

namespace spindrift::pci::vhost {

enum class Request : std::uint32_t {
  get_features = 1,
  set_features = 2,
  set_owner = 3,
  reset_owner = 4,
  set_mem_table = 5,
  set_vring_num = 8,
  set_vring_addr = 9,
  set_vring_base = 10,
  get_vring_base = 11,
  set_vring_kick = 12,
  set_vring_call = 13,
  set_vring_err = 14,
  get_protocol_features = 15,
  set_protocol_features = 16,
  get_queue_num = 17,
  set_vring_enable = 18,
  set_backend_req_fd = 21,
  iotlb = 22,
  get_config = 24,
  set_config = 25,
  get_inflight_fd = 31,
  set_inflight_fd = 32,

  backend_iotlb = 1,  // The backend's own socket numbers its requests afresh.
};

inline constexpr std::uint64_t has_protocol_features = 1ULL << 30;

namespace protocol {
inline constexpr std::uint64_t multiqueue = 1U << 0;
inline constexpr std::uint64_t reply_ack = 1U << 3;
inline constexpr std::uint64_t backend_requests = 1U << 5;
inline constexpr std::uint64_t config = 1U << 9;
inline constexpr std::uint64_t inflight = 1U << 12;
}  // namespace protocol

struct Header {
  static constexpr std::uint32_t version_mask = 3;
  static constexpr std::uint32_t version = 1;
  static constexpr std::uint32_t is_reply = 4;
  static constexpr std::uint32_t needs_reply = 8;

  Request request;
  std::uint32_t flags;
  std::uint32_t size;
};

struct VringState {
  std::uint32_t index;
  std::uint32_t number;
};

struct VringAddresses {
  std::uint32_t index;
  std::uint32_t flags;
  std::uint64_t descriptors;
  std::uint64_t used;
  std::uint64_t available;
  std::uint64_t log;
};

/// The payload of a kick, a call or an error descriptor has the queue's index below this bit.
inline constexpr std::uint64_t no_descriptor = 0x100;

/// So many of these follow a count, which is padded to 64 bits.
struct MemoryRegion {
  static constexpr std::size_t max_count = 8;

  std::uint64_t guest_address;
  std::uint64_t size;
  std::uint64_t frontend_address;
  std::uint64_t file_offset;
};

struct IotlbMessage {
  enum class Type : std::uint8_t { miss = 1, update, invalidate };
  static constexpr std::uint8_t read = 1;
  static constexpr std::uint8_t write = 2;

  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t frontend_address = 0;
  std::uint8_t rights = 0;
  Type type{};
  std::array<std::uint8_t, 6> padding{};
};

/// The bytes follow it.
struct ConfigRange {
  static constexpr std::uint32_t max_size = 256;

  std::uint32_t offset;
  std::uint32_t size;
  std::uint32_t flags;
};

struct Inflight {
  std::uint64_t size;
  std::uint64_t offset;
  std::uint16_t queues;
  std::uint16_t queue_size;
  std::uint32_t padding;
};

struct Message {
  static constexpr std::size_t max_payload = sizeof(ConfigRange) + ConfigRange::max_size;

  Header header{};
  std::array<std::byte, max_payload> payload{};
  std::vector<os::Descriptor> descriptors;

  template <class T>
  T read(std::size_t offset = 0) const {
    if (offset + sizeof(T) > header.size) throw std::runtime_error("a message is too short");
    T value;
    std::memcpy(&value, &payload[offset], sizeof value);
    return value;
  }
  os::Descriptor take_descriptor();
};

class HungUp : public std::runtime_error {
 public:
  HungUp() : std::runtime_error("the other end has hung up") {}
};

/// Reading and sending throw HungUp, or another std::runtime_error if the other end has broken the
/// protocol.
class MessageReader {
 public:
  /// Returns nothing until a whole message has come.
  std::optional<Message> receive(const os::Descriptor& socket);

 private:
  bool fill(const os::Descriptor& socket, std::span<std::byte> part, std::size_t part_offset);

  Message message_;
  std::size_t received_ = 0;
};

/// Each end has few messages unanswered, so a full socket is an error too.
void send_bytes(const os::Descriptor& socket, Request request, std::uint32_t flags,
                std::span<const std::byte> payload, std::span<const int> descriptors = {});

template <class T>
void send_value(const os::Descriptor& socket, Request request, std::uint32_t flags,
                const T& payload, std::span<const int> descriptors = {}) {
  send_bytes(socket, request, flags, std::as_bytes(std::span{&payload, 1}), descriptors);
}

}  // namespace spindrift::pci::vhost
