#include "client/queues.hpp"

#include <cerrno>
#include <cstring>
#include <new>
#include <utility>

#include "base/allocation.hpp"
#include "base/limits.hpp"
#include "base/mistake.hpp"
#include "base/verbs_names.hpp"

namespace spindrift::client {
namespace {

ibv_qp_state state_of(const abi::Ring& ring) {
  return static_cast<ibv_qp_state>(ring.notice().load(std::memory_order_relaxed));
}

void copy_sg_list(std::byte* to, std::span<const ibv_sge> sg_list) {
  // There is usually one, for which a call would be slow.
  for (const ibv_sge& sge : sg_list)
    std::memcpy(std::exchange(to, to + sizeof sge), &sge, sizeof sge);
}

}  // namespace

Posted SendQueue::post(ibv_send_wr* list, ibv_send_wr** refused,
                       const abi::SendEntry::Datagram* destination) {
  for (; list != nullptr; list = list->next) {
    const std::uint32_t before = ring_.position();
    const std::uint32_t credits_before = credits_ != nullptr ? credits_->taken() : 0;
    add(*list, destination);
    if (error_ == 0) continue;
    ring_.rewind(before);
    if (credits_ != nullptr) credits_->rewind(credits_before);
    if (refused != nullptr) *refused = list;
    break;
  }
  // Unlike a batch, a list keeps the requests before the one that was refused.
  const int error = std::exchange(error_, 0);
  Posted posted = complete();
  posted.error = error;
  return posted;
}

void SendQueue::add(const ibv_send_wr& request, const abi::SendEntry::Datagram* destination) {
  add(request.wr_id, request.opcode, request.send_flags);
  abi::SendEntry& entry = latest();
  entry.immediate = request.imm_data;
  if (request.opcode == IBV_WR_BIND_MW) {
    const auto& [window, key, info] = request.bind_mw;
    if (check_window(window)) set_binding(*window, key, info);
    return;
  }
  if (request.opcode == IBV_WR_LOCAL_INV) return;

  const std::uint32_t srq = request.qp_type.xrc.remote_srqn;
  if (destination != nullptr) {
    entry.operands.datagram = *destination;
    if (type_ == abi::srd_type) set_remote(request.wr.rdma.remote_addr, request.wr.rdma.rkey);
  } else if (abi::is_addressed(type_)) {
    // The request has room for a destination or for remote memory, and not for both.
    if (request.opcode != IBV_WR_SEND && request.opcode != IBV_WR_SEND_WITH_IMM)
      refuse_because("an ibv_send_wr cannot name both a destination and its memory; use ibv_wr_*");
    const auto& to = request.wr.ud;
    if (error_ == 0) set_destination(to.ah, to.remote_qpn, to.remote_qkey);
  } else if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
             request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    const auto& atomic = request.wr.atomic;
    entry.operands.remote = {atomic.remote_addr, atomic.rkey, srq, atomic.compare_add, atomic.swap};
  } else {
    entry.operands.remote = {request.wr.rdma.remote_addr, request.wr.rdma.rkey, srq, 0, 0};
  }

  if (static_cast<std::uint32_t>(request.num_sge) > capacity_.max_send_sge)
    return refuse_sg_list(request.num_sge);
  const std::span<const ibv_sge> sg_list{request.sg_list,
                                         static_cast<std::size_t>(request.num_sge)};
  if (request.opcode != IBV_WR_ATOMIC_WRITE &&
      ((request.send_flags & IBV_SEND_INLINE) == 0 || !carries_data())) {
    return set_sg_list(sg_list);
  }
  for (const ibv_sge& sge : sg_list) {
    append_inline(reinterpret_cast<const void*>(sge.addr), sge.length);
  }
}

void SendQueue::add(std::uint64_t id, ibv_wr_opcode opcode, unsigned flags) {
  latest_ = &spare_;
  latest_length_ = 0;
  if (!abi::takes(type_, opcode)) refuse_opcode(opcode);
  if (const ibv_qp_state state = state_of(ring_); state < IBV_QPS_RTS)
    refuse_because("the queue pair is in ", name_of_state(state), "; take it to RTS first");
  if (type_ == abi::srd_type && (flags & IBV_SEND_FENCE) != 0)
    refuse_because("SRD has no order; leave IBV_SEND_FENCE out");
  if (error_ != 0) return;
  std::byte* slot = ring_.claim();
  const bool takes_credit =
      credits_ != nullptr && (every_request_takes_credit_ || (flags & IBV_SEND_SIGNALED) != 0);
  if (slot == nullptr || (takes_credit && !credits_->take(ring_.shape().capacity)))
    return refuse(ENOMEM);
  latest_ = new (slot) abi::SendEntry{.id = id,
                                      .opcode = static_cast<std::uint8_t>(opcode),
                                      .flags = static_cast<std::uint8_t>(flags & ~IBV_SEND_INLINE)};
}

bool SendQueue::carries_data() const {
  const unsigned opcode = latest_->opcode;
  return opcode <= IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV ||
         opcode == IBV_WR_ATOMIC_WRITE;
}

void SendQueue::set_remote(std::uint64_t address, std::uint32_t rkey) {
  if (type_ != abi::srd_type) {
    latest_->operands.remote = {address, rkey, 0, 0, 0};
  } else if (latest_ != &spare_) {
    new (latest_ + 1) abi::SrdTarget{address, rkey, 0};
  }
}

void SendQueue::set_sg_list(std::span<const ibv_sge> sg_list) {
  if (latest_ == &spare_) return refuse_stray_data();
  if (sg_list.size() > capacity_.max_send_sge) return refuse_sg_list(std::ssize(sg_list));
  latest_->count = static_cast<std::uint16_t>(sg_list.size());
  copy_sg_list(data(), sg_list);
  for (const ibv_sge& sge : sg_list) latest_length_ += sge.length;
}

void SendQueue::append_inline(const void* bytes, std::size_t size) {
  const std::size_t used = latest_->count;
  const std::size_t room =
      latest_->opcode == IBV_WR_ATOMIC_WRITE ? sizeof(std::uint64_t) : capacity_.max_inline_data;
  if (latest_ == &spare_) return refuse_stray_data();
  if (!carries_data() || used > room || size > room - used) return refuse_inline(used + size, room);
  if (size > 0) std::memcpy(data() + used, bytes, size);
  latest_->flags |= IBV_SEND_INLINE;
  latest_->count = static_cast<std::uint16_t>(used + size);
}

void SendQueue::set_destination(const ibv_ah* handle, std::uint32_t qp, std::uint32_t qkey) {
  if (!abi::is_addressed(type_))
    return refuse_because(name_of_type(type_), " is connected, and takes no address handle");
  if (handle == nullptr)
    return refuse_because("the address handle is NULL; expected one from ibv_create_ah");
  latest_->operands.datagram = {reinterpret_cast<const AddressHandle*>(handle)->route, qp, qkey};
}

void SendQueue::set_binding(ibv_mw& window, std::uint32_t key, const ibv_mw_bind_info& info) {
  constexpr std::uint32_t tag_mask = 0xff;
  if (error_ != 0) return;
  if (!try_allocating([&] { old_keys_.emplace_back(&window, window.rkey); })) return refuse(ENOMEM);
  window.rkey = (window.rkey & ~tag_mask) | (key & tag_mask);
  latest_->operands.binding = {
      window.handle,        key,       info.mr != nullptr ? info.mr->lkey : 0,
      info.mw_access_flags, info.addr, info.length};
}

void SendQueue::refuse(int error) {
  if (error_ == 0) error_ = error;
}

bool SendQueue::check_window(const ibv_mw* window) {
  if (window != nullptr && window->type == IBV_MW_TYPE_2) return true;
  refuse_because("BIND_MW takes a window of type 2; bind one of type 1 with ibv_bind_mw");
  return false;
}

void SendQueue::refuse_opcode(ibv_wr_opcode opcode) {
  if (error_ != 0) return;
  const char* name = name_of_opcode(opcode);
  error_ = name != nullptr ? EINVAL : EOPNOTSUPP;
  try_allocating([&] {
    std::string taken;
    for (unsigned each = 0; each <= IBV_WR_ATOMIC_WRITE; ++each) {
      if (abi::takes(type_, each))
        taken += concatenate(taken.empty() ? "" : ", ", name_of_opcode(each));
    }
    explain("posting a send: ", name_of_type(type_), " does not take the opcode ",
            name != nullptr ? name : std::to_string(opcode), "; expected one of ", taken);
  });
}

void SendQueue::refuse_sg_list(std::int64_t count) {
  refuse_because("the request has ", count, " SGEs, and the queue pair's max_send_sge is ",
                 capacity_.max_send_sge, "; create it with more, up to ", limits::max_sge);
}

void SendQueue::refuse_inline(std::size_t size, std::size_t room) {
  if (!carries_data()) {
    refuse_because("only a SEND or a WRITE takes inline data; give this request an SGE");
  } else if (latest_->opcode == IBV_WR_ATOMIC_WRITE) {
    refuse_because("an ATOMIC_WRITE has ", size, " bytes; expected ", room);
  } else {
    refuse_because("the request has ", size,
                   " bytes inline, and the queue pair's max_inline_data is ", room,
                   "; create it with more, up to ", limits::inline_size,
                   ", or send from a region without IBV_SEND_INLINE");
  }
}

void SendQueue::refuse_stray_data() {
  refuse_because("data was set with no request; call ibv_wr_send or its like first");
}

std::uint8_t SendQueue::backlog() const {
  // Small requests are spared a look at the engine's cache line.
  if (latest_length_ * ring_.shape().capacity >> 20 == 0) return 0;
  return static_cast<std::uint8_t>(
      std::min<std::uint64_t>(latest_length_ * (ring_.unconsumed() - 1) >> 20, 255));
}

Posted SendQueue::complete() {
  Posted posted{error_, error_ == 0 && ring_.position() != published_};
  if (posted.needs_doorbell) {
    posted.backlog = backlog();
    ring_.publish();
    published_ = ring_.position();
    if (credits_ != nullptr) credits_published_ = credits_->taken();
    old_keys_.clear();
  }
  abort();
  return posted;
}

void SendQueue::abort() {
  ring_.rewind(published_);
  if (credits_ != nullptr) credits_->rewind(credits_published_);
  for (; !old_keys_.empty(); old_keys_.pop_back())
    old_keys_.back().first->rkey = old_keys_.back().second;
  latest_ = &spare_;
  error_ = 0;
}

Posted ReceiveQueue::post(ibv_recv_wr* list, ibv_recv_wr** refused) {
  const std::uint32_t before = ring_.position();
  int error = 0;
  for (; list != nullptr && error == 0; list = list->next) {
    error = state_of(ring_) != IBV_QPS_RESET
                ? add(*list)
                : refuse_because("the queue pair is in RESET; take it to INIT first");
    if (error != 0 && refused != nullptr) *refused = list;
  }
  if (ring_.position() == before) return {error};
  ring_.publish();
  // The engine looks for a receive when a message comes, and needs telling only to flush it.
  return {error, state_of(ring_) == IBV_QPS_ERR, true};
}

int ReceiveQueue::add(const ibv_recv_wr& request) {
  const abi::ReceiveEntry entry{request.wr_id, static_cast<std::uint32_t>(request.num_sge)};
  if (entry.count > max_sge_) {
    return refuse_because("the request has ", request.num_sge, " SGEs, and the queue takes ",
                          max_sge_, "; create it with a larger max_recv_sge or max_sge, up to ",
                          limits::max_sge);
  }
  std::byte* slot = ring_.claim();
  if (slot == nullptr) return ENOMEM;
  if (credits_ != nullptr && !credits_->take(ring_.shape().capacity)) {
    ring_.rewind(ring_.position() - 1);
    return ENOMEM;
  }
  std::memcpy(slot, &entry, sizeof entry);
  copy_sg_list(slot + sizeof entry, {request.sg_list, entry.count});
  return 0;
}

CompletionPoller::CompletionPoller(std::byte* memory, std::uint32_t entries, std::size_t cores) {
  const abi::RingShape shape = abi::completion_ring_shape(entries);
  for (std::size_t core = 0; core < cores; ++core) {
    rings_.emplace_back(shape.for_core(memory, core), shape);
  }
}

abi::RingConsumer& CompletionPoller::next_ring() {
  if (++turn_ == rings_.size()) turn_ = 0;
  return rings_[turn_];
}

int CompletionPoller::poll(int max_count, ibv_wc* completions) {
  int count = 0;
  for (std::size_t tried = 0; tried < rings_.size() && count < max_count; ++tried) {
    abi::RingConsumer& ring = next_ring();
    const int first = count;
    for (; count < max_count; ++count) {
      const std::byte* slot = ring.take();
      if (slot == nullptr) break;
      std::memcpy(&completions[count], slot, sizeof(ibv_wc));
    }
    if (count > first) ring.release(static_cast<std::uint32_t>(count - first));
  }
  return count;
}

bool CompletionPoller::take(abi::CompletionEntry& entry) {
  for (std::size_t tried = 0; tried < rings_.size(); ++tried) {
    abi::RingConsumer& ring = next_ring();
    if (const std::byte* slot = ring.take()) {
      std::memcpy(&entry, slot, sizeof entry);
      ring.release(1);
      return true;
    }
  }
  return false;
}

bool CompletionPoller::take_earliest(abi::CompletionEntry& entry) {
  abi::RingConsumer* earliest = nullptr;
  for (abi::RingConsumer& ring : rings_) {
    const auto* first = reinterpret_cast<const abi::CompletionEntry*>(ring.peek());
    if (first == nullptr || (earliest != nullptr && first->timestamp >= entry.timestamp)) continue;
    earliest = &ring;
    entry = *first;
  }
  if (earliest == nullptr) return false;
  earliest->take();
  earliest->release(1);
  return true;
}

void CompletionPoller::remove_those_of(
    std::uint32_t qp, const std::function<void(const abi::CompletionEntry&)>& visit) {
  for (abi::RingConsumer& ring : rings_) {
    ring.remove_if([&](const std::byte* slot) {
      const auto& entry = *reinterpret_cast<const abi::CompletionEntry*>(slot);
      const bool is_its = entry.completion.qp_num == qp;
      if (is_its && visit) visit(entry);
      return is_its;
    });
  }
}

void CompletionPoller::arm(bool solicited_only) {
  std::atomic<std::uint32_t>& count = rings_.front().header().armings[solicited_only ? 0 : 1];
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  rings_.front().notice().fetch_or(solicited_only ? abi::for_solicited : abi::for_any);
  // Either the engine sees this, or the caller's next poll sees the engine's completion.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

}  // namespace spindrift::client
