// What the rings hold. These layouts are part of the client protocol.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>

#include "queue/ring.hpp"

namespace spindrift::queue {

/// Followed by `count` ibv_sge, or with IBV_SEND_INLINE by `count` bytes.
struct SendEntry {
  std::uint64_t id = 0;
  std::uint8_t opcode = 0;  // ibv_wr_opcode
  std::uint8_t flags = 0;   // ibv_send_flags
  std::uint16_t count = 0;
  std::uint32_t immediate = 0;  // big-endian, as the application gave it
  std::uint64_t remote_address = 0;
  std::uint32_t rkey = 0;
  std::uint32_t reserved = 0;
  std::uint64_t compare_add = 0;
  std::uint64_t swap = 0;
};

/// Followed by `count` ibv_sge.
struct ReceiveEntry {
  std::uint64_t id = 0;
  std::uint32_t count = 0;
  std::uint32_t reserved = 0;
};

static_assert(sizeof(SendEntry) == 48 && sizeof(ReceiveEntry) == 16 && sizeof(ibv_sge) == 16 &&
              sizeof(ibv_wc) == 48);

/// A completion queue's notice.
enum Arming : std::uint32_t { for_solicited = 1, for_any = 2 };

constexpr RingShape send_ring_shape(const ibv_qp_cap& capacity) {
  return RingShape::holding(
      capacity.max_send_wr,
      sizeof(SendEntry) +
          std::max<std::size_t>(capacity.max_send_sge * sizeof(ibv_sge), capacity.max_inline_data));
}

constexpr RingShape receive_ring_shape(const ibv_qp_cap& capacity) {
  return RingShape::holding(capacity.max_recv_wr,
                            sizeof(ReceiveEntry) + capacity.max_recv_sge * sizeof(ibv_sge));
}

/// Each entry is an ibv_wc, alone on its cache line.
constexpr RingShape completion_ring_shape(std::uint32_t entries) {
  return RingShape::holding(entries, cache_line);
}

}  // namespace spindrift::queue
