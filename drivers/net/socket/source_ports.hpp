// One send has one source port, so a path is a socket. Each core has its own sockets, which all its
// channels share and which are connected to no peer.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "base/non_movable.hpp"
#include "os/descriptor.hpp"
#include "wire/steering.hpp"

namespace spindrift::net {

/// A socket sends with this hop limit unless a message says otherwise.
inline constexpr std::uint8_t default_hop_limit = wire::Envelope{}.hop_limit;

struct SendSocket {
  os::Descriptor descriptor;
  std::uint16_t port = 0;
  std::optional<std::chrono::steady_clock::time_point> full_since{};
};

class SourcePorts : NonMovable {
 public:
  /// Returns the last 64 multiples of 16, which are above Linux's range of ephemeral ports.
  static std::vector<std::uint16_t> default_bases();

  /// A source port is one of `bases` with the receiving core in its low bits.
  explicit SourcePorts(std::vector<std::uint16_t> bases);

  /// Returns the socket of that UDP port if it is one of ours and can be had, and otherwise always
  /// the same stand-in, which has the same low bits if `names_core`. Returns null and sets errno if
  /// there is none.
  SendSocket* socket_for(std::uint16_t wanted, bool is_v4, bool names_core);

 private:
  static constexpr std::size_t max_bases = 64;
  /// A row has the sockets of one family that name one core, indexed by base.
  using Row = std::array<SendSocket*, max_bases>;

  SendSocket* find_or_open(Row& row, std::size_t base, wire::CoreIndex core, bool is_v4);

  std::vector<std::uint16_t> bases_;
  /// This gives, for each multiple of 16, the index of the base that stands for it.
  std::array<std::uint8_t, (UINT16_MAX + 1) / wire::max_cores> base_index_{};
  std::array<std::array<Row, wire::max_cores>, 2> rows_{};
  std::deque<SendSocket> sockets_;
};

}  // namespace spindrift::net
