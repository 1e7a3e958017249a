#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cassert>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>

#include "base/allocation.hpp"
#include "base/intrusive_list.hpp"
#include "base/limits.hpp"
#include "base/sequence.hpp"
#include "transport/memory.hpp"
#include "wire/address.hpp"
#include "wire/stretch.hpp"

namespace spindrift::transport {

/// A packet number is a PSN that does not wrap. One message can span half of all PSNs.
using PacketNumber = Ordinal<struct PacketNumberTag>;

/// A local action acts on a memory window, and sends nothing.
enum class LocalAction : std::uint8_t { none, bind, invalidate };

/// A datagram's address handle gives its destination.
struct Destination {
  wire::IpAddress address;
  std::uint32_t flow_label;
  std::uint8_t traffic_class;
  std::uint8_t hop_limit;
  std::uint8_t gid_index;
};

/// These fields of a work request start afresh each time that it is used.
struct WorkRequestHead {
  std::uint64_t id = 0;
  std::uint64_t length = 0;
  std::uint64_t remote_address = 0;
  AtomicOperands atomic{};
  std::uint32_t rkey = 0;
  std::uint32_t immediate = 0;  // It may also be the key to invalidate.
  std::uint32_t num_sge = 0;
  wire::Srqn srq{};        // Only XRC uses it.
  wire::Qpn remote_qp{};   // Only UD and SRD use it.
  std::uint32_t qkey = 0;  // Only UD and SRD use it.
  wire::Operation operation = wire::Operation::send;
  wire::ImmediateKind immediate_kind = wire::ImmediateKind::none;
  LocalAction local = LocalAction::none;
  std::uint8_t ip_header_size = 0;  // It is set in a receive that starts with a GRH.
  bool signalled = false;
  bool solicited = false;
  bool fenced = false;
  bool is_inline = false;

  ibv_wc_status status = IBV_WC_SUCCESS;
  std::uint32_t jobs = 0;       // So many copy jobs refer to the request.
  std::uint32_t received = 0;   // A receive has had so many bytes.
  std::uint32_t slot = 0;       // An SRD request's id is in this slot of its ring.
  std::uint32_t responses = 0;  // So many READs and atomics came before a receive.
  PacketNumber first{};
  PacketNumber end{};
};

/// The engine keeps its own copy of a send or a receive, from when it is begun until it completes.
struct WorkRequest : ListHook<>, WorkRequestHead {
  std::array<Sge, limits::max_sge> sg_list;
  std::array<std::uint8_t, limits::inline_size> inline_data;
  Destination destination;
  WindowBinding binding;

  bool is_atomic() const {
    return operation == wire::Operation::fetch_add || operation == wire::Operation::compare_swap;
  }
  bool awaits_response() const { return wire::awaits_response(operation); }
};

/// All of a core's queue pairs share a pool, so that an idle one holds no requests.
class WorkRequestPool : NonMovable {
 public:
  /// Returns whether acquire() now needs no memory.
  [[gnu::always_inline]] bool make_room(std::uint64_t& failures) {
    if (!free_.empty()) [[likely]]
      return true;
    return try_to_grow(failures);
  }
  [[gnu::always_inline]] WorkRequest& acquire() {
    if (free_.empty()) [[unlikely]]
      grow();
    WorkRequest& request = *free_.pop_front();
    static_cast<WorkRequestHead&>(request) = {};
    return request;
  }

  void release(WorkRequest& request) {
    IntrusiveList<WorkRequest>::remove(request);
    free_.push_front(request);  // It will be used next, while it is still in the cache.
  }

  void release_all(IntrusiveList<WorkRequest>& requests) {
    while (!requests.empty()) release(*requests.front());
  }

 private:
  [[gnu::noinline]] void grow() { free_.push_front(storage_.emplace_back()); }
  [[gnu::noinline]] bool try_to_grow(std::uint64_t& failures) {
    return try_allocating(failures, [this] { grow(); });
  }

  IntrusiveList<WorkRequest> free_;
  std::deque<WorkRequest> storage_;
};

/// A list holds the copies between the pieces of a payload and an application's memory.
class CopyList {
 public:
  /// The parts of a GRH, or those of a WRITE's tail, add a few.
  static constexpr std::size_t capacity = limits::max_sge + wire::max_run_packets + 3;

  /// Maps the pieces onto the request from `offset` on. Fails if a key does not allow it.
  /// Further calls add what follows them.
  bool plan(const Scope& scope, const WorkRequest& request, std::uint64_t offset,
            std::span<const wire::Piece> pieces, std::uint32_t size, Copy::Kind kind);
  bool plan(const Scope& scope, const WorkRequest& request, std::uint64_t offset,
            const Copy& payload) {
    const wire::Piece piece{static_cast<std::uint8_t*>(payload.local), payload.length, payload.sum};
    return plan(scope, request, offset, {&piece, 1}, payload.length, payload.kind);
  }
  /// Maps the pieces onto consecutive addresses.
  void add(MaybeAddress address, std::span<const wire::Piece> pieces, Copy::Kind kind);
  void add(const Copy& copy) { next() = copy; }
  /// Takes the last bytes off a list of stores, which must have so many.
  void take_end(std::span<std::uint8_t> bytes);
  void clear() { count_ = 0; }
  std::span<const Copy> copies() const { return std::span{copies_}.first(count_); }

 private:
  Copy& next() {
    assert(count_ < capacity);
    return copies_[count_++];
  }

  std::array<Copy, capacity> copies_;
  std::size_t count_ = 0;
};

/// Returns the local length or protection error that a send has before it begins, if any (9.9.2).
ibv_wc_status check_locally(const Scope& scope, const WorkRequest& request);

/// A datagram's receive starts with room for InfiniBand's global route header.
inline constexpr std::size_t grh_size = 40;
/// Returns the zeros that go before an IP header there. RoCEv2 puts IPv4's in the last 20 bytes
/// (annex A17).
wire::ByteView grh_padding(wire::ByteView ip_header);

}  // namespace spindrift::transport
