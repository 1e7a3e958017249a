// InfiniBand opcodes, and what each says about its packet.
#pragma once

#include <cstdint>

namespace spindrift::wire {

/// The top three bits of an opcode.
enum class Service : std::uint8_t { rc = 0x00, uc = 0x20, ud = 0x60 };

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
};

/// Where a packet stands in its message.
struct Position {
  bool first = true;
  bool last = true;
};

struct OpcodeInfo {
  Operation operation = Operation::unknown;
  Position position{};
  bool has_payload = false;
  // The extended headers, in wire order.
  bool has_deth = false;
  bool has_reth = false;
  bool has_atomic_eth = false;
  bool has_aeth = false;
  bool has_atomic_result = false;
  bool has_immediate = false;
  bool has_invalidate = false;
  std::uint8_t extended_size = 0;

  bool is_response() const {
    return operation == Operation::read_response || operation == Operation::acknowledge ||
           operation == Operation::atomic_acknowledge;
  }
};

const OpcodeInfo& describe(std::uint8_t opcode);

constexpr Service service_of(std::uint8_t opcode) { return static_cast<Service>(opcode & 0xe0); }

/// The opcode of an RC packet. Only a last packet carries the immediate.
std::uint8_t rc_opcode(Operation operation, Position position = {}, bool immediate = false);

inline constexpr std::uint8_t ud_send_only = 0x64;

}  // namespace spindrift::wire
