// These are the client's ends of the rings. Callers serialise the use of each.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "abi/entries.hpp"
#include "abi/ring.hpp"
#include "base/non_movable.hpp"
#include "client/credits.hpp"
#include "client/explanation.hpp"

namespace spindrift::client {

struct Posted {
  int error = 0;
  bool needs_doorbell = false;
  bool has_posted = needs_doorbell;
  /// This many MiB seem to wait before the latest request, to judge by its size.
  std::uint8_t backlog = 0;
};

/// An application's ibv_ah points to one of these.
struct AddressHandle {
  ibv_ah fields;
  abi::AddressVector route;
};

class SendQueue : NonMovable {
 public:
  SendQueue(std::byte* memory, const ibv_qp_cap& capacity, ibv_qp_type type)
      : ring_(memory, abi::send_ring_shape(capacity, type)), capacity_(capacity), type_(type) {}

  /// Without this, a slot is free as soon as its request has completed. SRD completes in any order,
  /// so there only the signalled requests take a credit.
  void hold_slots(Credits& credits, bool signals_all) {
    credits_ = &credits;
    every_request_takes_credit_ = signals_all || type_ != abi::srd_type;
  }

  /// This is ibv_post_send.
  Posted post(ibv_send_wr* list, ibv_send_wr** refused) { return post(list, refused, nullptr); }
  /// This takes any requests of SRD or UD, and sends them all to one destination.
  Posted post_to(const abi::SendEntry::Datagram& destination, ibv_send_wr* list) {
    return post(list, nullptr, &destination);
  }

  // The rest serve ibv_wr_*. Requests are built in place, and posted all together or not at all.
  void add(std::uint64_t id, ibv_wr_opcode opcode, unsigned flags);
  // These fill in the latest request.
  abi::SendEntry& latest() { return *latest_; }
  void set_remote(std::uint64_t address, std::uint32_t rkey);
  void set_sg_list(std::span<const ibv_sge> sg_list);
  void append_inline(const void* bytes, std::size_t size);
  void set_destination(const ibv_ah* handle, std::uint32_t qp, std::uint32_t qkey);
  /// The window shows its new key from now on, unless the batch is aborted.
  void set_binding(ibv_mw& window, std::uint32_t key, const ibv_mw_bind_info& info);
  /// Fails the batch, unless it has failed already.
  void refuse(int error);
  /// Fails it with EINVAL likewise, and says why.
  [[gnu::cold, gnu::noinline]] void refuse_because(auto... reason) {
    if (error_ == 0) explain("posting a send: ", reason...);
    refuse(EINVAL);
  }
  /// Returns whether requests bind the window, which must be of type 2. If not, the batch fails.
  bool check_window(const ibv_mw* window);
  Posted complete();
  void abort();

 private:
  void add(const ibv_send_wr& request, const abi::SendEntry::Datagram* destination);
  Posted post(ibv_send_wr* list, ibv_send_wr** refused,
              const abi::SendEntry::Datagram* destination);
  std::byte* data() const {
    return reinterpret_cast<std::byte*>(latest_) + abi::send_entry_size(type_);
  }
  bool carries_data() const;
  [[gnu::cold, gnu::noinline]] void refuse_opcode(ibv_wr_opcode opcode);
  [[gnu::cold, gnu::noinline]] void refuse_sg_list(std::int64_t count);
  [[gnu::cold, gnu::noinline]] void refuse_inline(std::size_t size, std::size_t room);
  [[gnu::cold, gnu::noinline]] void refuse_stray_data();
  std::uint8_t backlog() const;

  abi::RingProducer ring_;
  ibv_qp_cap capacity_;
  ibv_qp_type type_;
  std::uint64_t latest_length_ = 0;
  std::uint32_t published_ = 0;
  int error_ = 0;
  Credits* credits_ = nullptr;
  std::uint32_t credits_published_ = 0;
  bool every_request_takes_credit_ = false;
  std::vector<std::pair<ibv_mw*, std::uint32_t>> old_keys_;  // An abort restores these.
  abi::SendEntry spare_;  // It stands in when there is no latest request.
  abi::SendEntry* latest_ = &spare_;
};

/// This serves a queue pair or an SRQ.
class ReceiveQueue {
 public:
  ReceiveQueue(std::byte* memory, std::uint32_t entries, std::uint32_t max_sge,
               Credits* credits = nullptr)
      : ring_(memory, abi::receive_ring_shape(entries, max_sge)),
        max_sge_(max_sge),
        credits_(credits) {
    ring_.resume();
  }

  /// This is ibv_post_recv.
  Posted post(ibv_recv_wr* list, ibv_recv_wr** refused);

 private:
  int add(const ibv_recv_wr& request);
  [[gnu::cold, gnu::noinline]] static int refuse_because(auto... reason) {
    explain("posting a receive: ", reason...);
    return EINVAL;
  }

  abi::RingProducer ring_;
  std::uint32_t max_sge_;
  Credits* credits_;
};

/// Takes from each core's ring in turn.
class CompletionPoller {
 public:
  CompletionPoller(std::byte* memory, std::uint32_t entries, std::size_t cores);

  /// This is ibv_poll_cq.
  int poll(int max_count, ibv_wc* completions);
  bool take(abi::CompletionEntry& entry);
  /// Takes the one with the lowest timestamp, of those that come first in their rings.
  bool take_earliest(abi::CompletionEntry& entry);
  /// Visits those that it removes.
  void remove_those_of(std::uint32_t qp,
                       const std::function<void(const abi::CompletionEntry&)>& visit = {});
  void arm(bool solicited_only);
  /// A card has only this one.
  abi::RingConsumer& first_ring() { return rings_.front(); }

 private:
  abi::RingConsumer& next_ring();

  std::vector<abi::RingConsumer> rings_;
  std::size_t turn_ = 0;
};

}  // namespace spindrift::client
