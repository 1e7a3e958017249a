// What the rings hold. These layouts are part of the client protocol.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "abi/ring.hpp"
#include "base/limits.hpp"

namespace spindrift::abi {

/// An address handle's contents. They go into each entry, so the engine keeps no handles.
struct AddressVector {
  std::array<std::uint8_t, 16> gid;
  std::uint32_t flow_label;
  std::uint8_t traffic_class;
  std::uint8_t hop_limit;
  std::uint8_t gid_index;
};

/// The queue-pair type that stands for SRD.
inline constexpr ibv_qp_type srd_type = IBV_QPT_DRIVER;

/// Where an SRD WRITE or READ goes at its destination.
struct SrdTarget {
  std::uint64_t address;
  std::uint32_t rkey;
  std::uint32_t reserved;
};

/// On an SRD queue pair an SrdTarget follows the entry. Then come `count` ibv_sge, or with
/// IBV_SEND_INLINE `count` bytes.
struct SendEntry {
  struct Remote {
    std::uint64_t address;
    std::uint32_t rkey;
    std::uint32_t srq;  // XRC
    std::uint64_t compare_add;
    std::uint64_t swap;
  };
  struct Datagram {
    AddressVector route;
    std::uint32_t qp;
    std::uint32_t qkey;
  };
  struct Binding {
    std::uint32_t window;
    std::uint32_t key;
    std::uint32_t region;
    std::uint32_t access;
    std::uint64_t address;
    std::uint64_t length;
  };
  /// IBV_WR_BIND_MW uses `binding`. Other requests use `datagram` on UD and SRD, and `remote`
  /// elsewhere.
  union Operands {
    Remote remote;
    Datagram datagram;
    Binding binding;
  };

  std::uint64_t id = 0;
  std::uint8_t opcode = 0;  // ibv_wr_opcode
  std::uint8_t flags = 0;   // ibv_send_flags
  std::uint16_t count = 0;
  // It is as the application gave it: big-endian data, or a key to invalidate.
  std::uint32_t immediate = 0;
  Operands operands{};
};

/// Returns the requests that a kind of queue pair takes, as ibv_qp_create_send_ops_flags.
constexpr std::uint64_t operations_of(ibv_qp_type type) {
  constexpr std::uint64_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr std::uint64_t writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
  constexpr std::uint64_t connected =
      sends | writes | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
  constexpr std::uint64_t reliable =
      connected | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV;
  switch (type) {
    case IBV_QPT_RC: return reliable | IBV_QP_EX_WITH_ATOMIC_WRITE;
    case IBV_QPT_XRC_SEND: return reliable;
    case IBV_QPT_UC: return connected;
    case IBV_QPT_UD: return sends;
    case srd_type: return sends | writes | IBV_QP_EX_WITH_RDMA_READ;
    default: return 0;
  }
}

constexpr bool takes(ibv_qp_type type, unsigned opcode) {
  if (opcode == IBV_WR_ATOMIC_WRITE)
    return (operations_of(type) & IBV_QP_EX_WITH_ATOMIC_WRITE) != 0;
  return opcode <= IBV_WR_SEND_WITH_INV && (operations_of(type) >> opcode & 1) != 0;
}

/// `count` ibv_sge follow the entry.
struct ReceiveEntry {
  std::uint64_t id = 0;
  std::uint32_t count = 0;
  std::uint32_t reserved = 0;
};

/// The low bits of two indices in a request's ring, from before its slot was handed back.
struct Origin {
  std::uint16_t slot = 0;
  std::uint16_t oldest = 0;

  /// An XRC receive has its shared receive queue's number in place of the indices. A receive from
  /// any other shared receive queue has 0.
  static constexpr Origin of_xrc_queue(std::uint32_t number) {
    return {static_cast<std::uint16_t>(number), static_cast<std::uint16_t>(number >> 16)};
  }
  constexpr std::uint32_t xrc_queue() const { return std::uint32_t{oldest} << 16 | slot; }
};

struct CompletionEntry {
  ibv_wc completion;
  std::uint64_t timestamp;  // CLOCK_MONOTONIC in nanoseconds, if the queue asked for it
  // See salvage.hpp.
  Origin origin;
  std::uint32_t serial;  // It is the entry's index plus one, and is written last.
};

static_assert(sizeof(SendEntry) == 48 && sizeof(ReceiveEntry) == 16 && sizeof(ibv_sge) == 16 &&
              sizeof(ibv_wc) == 48 && sizeof(CompletionEntry) == cache_line);

/// These bits are kept in the notice of a completion queue's first ring.
enum Arming : std::uint32_t { for_solicited = 1, for_any = 2 };

/// Returns whether each request names its own destination.
constexpr bool is_addressed(ibv_qp_type type) { return type == IBV_QPT_UD || type == srd_type; }

/// Returns the size of an entry without its scatter-gather list or inline data.
constexpr std::size_t send_entry_size(ibv_qp_type type) {
  return sizeof(SendEntry) + (type == srd_type ? sizeof(SrdTarget) : 0);
}

constexpr RingShape send_ring_shape(const ibv_qp_cap& capacity, ibv_qp_type type) {
  return RingShape::holding(
      capacity.max_send_wr,
      send_entry_size(type) +
          std::max<std::size_t>(std::max(capacity.max_send_sge, 1U) * sizeof(ibv_sge),
                                capacity.max_inline_data));
}

constexpr RingShape receive_ring_shape(std::uint32_t entries, std::uint32_t max_sge) {
  return RingShape::holding(entries, sizeof(ReceiveEntry) + max_sge * sizeof(ibv_sge));
}

constexpr RingShape receive_ring_shape(const ibv_qp_cap& capacity) {
  return receive_ring_shape(capacity.max_recv_wr, capacity.max_recv_sge);
}

/// A completion queue is one of these for each core, end to end. Each entry is alone on its cache
/// line.
constexpr RingShape completion_ring_shape(std::uint32_t entries) {
  return RingShape::holding(entries, cache_line);
}

constexpr bool is_within_limits(const ibv_qp_cap& capacity) {
  return std::max(capacity.max_send_wr, capacity.max_recv_wr) <= limits::work_queue_depth &&
         std::max(capacity.max_send_sge, capacity.max_recv_sge) <= limits::max_sge &&
         capacity.max_inline_data <= limits::inline_size;
}

/// This one is for a shared receive queue.
constexpr bool is_within_limits(std::uint32_t entries, std::uint32_t max_sge) {
  return entries > 0 && is_within_limits({0, entries, 0, max_sge, 0});
}

}  // namespace spindrift::abi
