#include "wire/opcode.hpp"

#include <array>

namespace spindrift::wire {
namespace {

constexpr std::uint8_t send_base = 0x00;
constexpr std::uint8_t write_base = 0x06;
constexpr std::uint8_t read_response_base = 0x0d;
constexpr std::uint8_t send_last_with_invalidate = 0x16;
constexpr std::uint8_t send_only_with_invalidate = 0x17;

constexpr std::uint8_t opcode_for(Operation operation, Position position, bool immediate) {
  const auto [first, last] = position;
  // First, Middle, Last, Last with immediate, Only, Only with immediate.
  const int step = last ? (first ? 4 : 2) + (immediate ? 1 : 0) : (first ? 0 : 1);
  switch (operation) {
    case Operation::send: return static_cast<std::uint8_t>(send_base + step);
    case Operation::write: return static_cast<std::uint8_t>(write_base + step);
    case Operation::read: return 0x0c;
    case Operation::read_response:
      return static_cast<std::uint8_t>(read_response_base + (first && last ? 3 : step));
    case Operation::acknowledge: return 0x11;
    case Operation::atomic_acknowledge: return 0x12;
    case Operation::compare_swap: return 0x13;
    case Operation::fetch_add: return 0x14;
    case Operation::unknown: break;
  }
  return 0x1f;
}

constexpr OpcodeInfo info_for(Operation operation, Position position, bool immediate) {
  using enum Operation;
  OpcodeInfo info{.operation = operation, .position = position};
  info.has_payload = operation == send || operation == write || operation == read_response;
  info.has_reth = operation == read || (operation == write && position.first);
  info.has_atomic_eth = operation == compare_swap || operation == fetch_add;
  info.has_atomic_result = operation == atomic_acknowledge;
  info.has_aeth = operation == acknowledge || operation == atomic_acknowledge ||
                  (operation == read_response && (position.first || position.last));
  info.has_immediate = immediate;
  return info;
}

constexpr int extended_size(const OpcodeInfo& info) {
  return (info.has_deth ? 8 : 0) + (info.has_reth ? 16 : 0) + (info.has_atomic_eth ? 28 : 0) +
         (info.has_aeth ? 4 : 0) + (info.has_atomic_result ? 8 : 0) + (info.has_immediate ? 4 : 0) +
         (info.has_invalidate ? 4 : 0);
}

constexpr std::array<OpcodeInfo, 256> make_table() {
  using enum Operation;
  std::array<OpcodeInfo, 256> table{};
  const auto add = [&table](Operation operation, Position position, bool immediate) {
    table[opcode_for(operation, position, immediate)] = info_for(operation, position, immediate);
  };
  for (const Position position : {Position{true, false}, {false, false}, {false, true}, {}}) {
    for (const Operation operation : {send, write, read_response}) {
      add(operation, position, false);
      if (position.last && operation != read_response) add(operation, position, true);
    }
  }
  for (const Operation single : {read, acknowledge, atomic_acknowledge, compare_swap, fetch_add}) {
    add(single, {}, false);
  }
  for (const std::uint8_t opcode : {send_last_with_invalidate, send_only_with_invalidate}) {
    table[opcode] = info_for(send, {.first = opcode == send_only_with_invalidate}, false);
    table[opcode].has_invalidate = true;
  }
  for (unsigned opcode = 0; opcode < opcode_for(read, {}, false); ++opcode) {
    table[static_cast<unsigned>(Service::uc) + opcode] = table[opcode];
  }
  for (const bool immediate : {false, true}) {
    OpcodeInfo& datagram = table[ud_send_only + (immediate ? 1 : 0)];
    datagram = info_for(send, {}, immediate);
    datagram.has_deth = true;
  }
  for (OpcodeInfo& info : table)
    info.extended_size = static_cast<std::uint8_t>(extended_size(info));
  return table;
}

constexpr std::array<OpcodeInfo, 256> opcode_table = make_table();

}  // namespace

const OpcodeInfo& describe(std::uint8_t opcode) { return opcode_table[opcode]; }

std::uint8_t rc_opcode(Operation operation, Position position, bool immediate) {
  return opcode_for(operation, position, immediate);
}

}  // namespace spindrift::wire
