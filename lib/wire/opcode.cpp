#include "wire/opcode.hpp"

#include <array>

namespace spindrift::wire {
namespace {

constexpr std::uint8_t send_base = 0x00;
constexpr std::uint8_t write_base = 0x06;
constexpr std::uint8_t read_response_base = 0x0d;
constexpr std::uint8_t send_last_with_invalidate = 0x16;

constexpr int low_bits(Operation operation, Position position, ImmediateKind immediate_kind) {
  const auto [first, last] = position;
  if (last && immediate_kind == ImmediateKind::invalidate)
    return send_last_with_invalidate + (first ? 1 : 0);
  // The order is First, Middle, Last, Last with immediate, Only, Only with immediate.
  int step = first ? 0 : 1;
  if (last) step = (first ? 4 : 2) + (immediate_kind == ImmediateKind::immediate ? 1 : 0);
  switch (operation) {
    case Operation::send: return send_base + step;
    case Operation::write: return write_base + step;
    case Operation::read: return 0x0c;
    case Operation::read_response: return read_response_base + (first && last ? 3 : step);
    case Operation::acknowledge: return 0x11;
    case Operation::atomic_acknowledge: return 0x12;
    case Operation::compare_swap: return 0x13;
    case Operation::fetch_add: return 0x14;
    case Operation::atomic_write: return 0x1d;
    case Operation::unknown: break;
  }
  return 0x1f;
}

constexpr bool exists(Service service, const OpcodeInfo& info) {
  using enum Operation;
  const bool is_whole = info.position.first && info.position.last;
  const bool is_message = info.operation == send || info.operation == write;
  if (!is_whole && !is_message && info.operation != read_response) return false;
  if (info.immediate_kind != ImmediateKind::none && !(is_message && info.position.last))
    return false;
  const bool invalidates = info.immediate_kind == ImmediateKind::invalidate;
  if (invalidates && info.operation != send) return false;
  switch (service) {
    case Service::rc: return true;
    case Service::xrc: return info.operation != atomic_write;
    case Service::uc: return is_message && !invalidates;
    case Service::ud: return info.operation == send && is_whole && !invalidates;
  }
  return false;
}

constexpr int extended_size(const OpcodeInfo& info) {
  return (info.has_deth ? 8 : 0) + (info.has_xrceth ? 4 : 0) + (info.has_reth ? 16 : 0) +
         (info.has_atomic_eth ? 28 : 0) + (info.has_aeth ? 4 : 0) +
         (info.has_atomic_result ? 8 : 0) + (info.immediate_kind != ImmediateKind::none ? 4 : 0);
}

constexpr OpcodeInfo info_for(Service service, Operation operation, Position position,
                              ImmediateKind immediate_kind) {
  using enum Operation;
  OpcodeInfo info{.operation = operation, .position = position, .immediate_kind = immediate_kind};
  info.has_payload = operation == send || operation == write || operation == read_response ||
                     operation == atomic_write;
  info.has_deth = service == Service::ud;
  info.has_xrceth = service == Service::xrc && !info.is_response();
  info.has_reth =
      operation == read || operation == atomic_write || (operation == write && position.first);
  info.has_atomic_eth = operation == compare_swap || operation == fetch_add;
  info.has_atomic_result = operation == atomic_acknowledge;
  info.has_aeth = operation == acknowledge || operation == atomic_acknowledge ||
                  (operation == read_response && (position.first || position.last));
  info.extended_size = static_cast<std::uint8_t>(extended_size(info));
  return info;
}

using Table = std::array<OpcodeInfo, 256>;

constexpr void add(Table& table, Service service, Operation operation) {
  for (const Position position : {Position{true, false}, {false, false}, {false, true}, {}}) {
    for (const ImmediateKind immediate_kind :
         {ImmediateKind::none, ImmediateKind::immediate, ImmediateKind::invalidate}) {
      const OpcodeInfo info = info_for(service, operation, position, immediate_kind);
      if (!exists(service, info)) continue;
      table[static_cast<int>(service) + low_bits(operation, position, immediate_kind)] = info;
    }
  }
}

constexpr Table make_table() {
  using enum Operation;
  Table table{};
  for (const Service service : {Service::rc, Service::uc, Service::ud, Service::xrc}) {
    for (const Operation operation : {send, write, read, read_response, acknowledge,
                                      atomic_acknowledge, compare_swap, fetch_add, atomic_write}) {
      add(table, service, operation);
    }
  }
  return table;
}

constexpr Table opcode_table = make_table();

}  // namespace

const OpcodeInfo& describe(std::uint8_t opcode) { return opcode_table[opcode]; }

std::uint8_t opcode_for(Operation operation, Position position, ImmediateKind immediate_kind,
                        Service service) {
  return static_cast<std::uint8_t>(static_cast<int>(service) +
                                   low_bits(operation, position, immediate_kind));
}

}  // namespace spindrift::wire
