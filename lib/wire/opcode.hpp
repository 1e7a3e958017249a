// This file has InfiniBand's opcodes, and what each says about its packet.
#pragma once

#include <cstdint>

namespace spindrift::wire {

/// The service is the top three bits of an opcode.
enum class Service : std::uint8_t { rc = 0x00, uc = 0x20, ud = 0x60, xrc = 0xa0 };

enum class Operation : std::uint8_t {
  unknown,
  send,
  write,
  read,
  read_response,
  acknowledge,
  atomic_acknowledge,
  compare_swap,
  fetch_add,
  atomic_write,
};

/// Returns whether a request is answered with a response of its own, and not merely acknowledged.
constexpr bool awaits_response(Operation operation) {
  return operation == Operation::read || operation == Operation::compare_swap ||
         operation == Operation::fetch_add || operation == Operation::atomic_write;
}

/// This says what a message's last packet carries besides its payload.
enum class ImmediateKind : std::uint8_t { none, immediate, invalidate };

/// This says where a packet stands in its message.
struct Position {
  bool first = true;
  bool last = true;
};

struct OpcodeInfo {
  Operation operation = Operation::unknown;
  Position position{};
  bool has_payload = false;
  // The extended headers follow in wire order.
  bool has_deth = false;
  bool has_xrceth = false;
  bool has_reth = false;
  bool has_atomic_eth = false;
  bool has_aeth = false;
  bool has_atomic_result = false;
  ImmediateKind immediate_kind = ImmediateKind::none;
  std::uint8_t extended_size = 0;

  constexpr bool is_response() const {
    return operation == Operation::read_response || operation == Operation::acknowledge ||
           operation == Operation::atomic_acknowledge;
  }
};

const OpcodeInfo& describe(std::uint8_t opcode);

constexpr Service service_of(std::uint8_t opcode) { return static_cast<Service>(opcode & 0xe0); }

/// Only a last packet carries an immediate, or a key to invalidate.
std::uint8_t opcode_for(Operation operation, Position position = {},
                        ImmediateKind immediate_kind = ImmediateKind::none,
                        Service service = Service::rc);

inline constexpr std::uint8_t ud_send_only = 0x64;
inline constexpr std::uint8_t congestion_notice = 0x81;

}  // namespace spindrift::wire
