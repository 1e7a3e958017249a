#include "engine/ring_mirror.hpp"

#include <algorithm>
#include <cstring>
#include <new>

#include "abi/salvage.hpp"
#include "base/refusal.hpp"
#include "engine/queue_pair.hpp"

namespace spindrift::engine {
namespace {

using abi::RingHeader;
using memory::Transfer;
using memory::TransferList;

std::uint32_t slots_before_wrap(const abi::RingShape& shape, std::uint32_t index) {
  return shape.capacity - index % shape.capacity;
}

}  // namespace

Shadow::Shadow(std::uint64_t address, abi::RingShape shape, std::uint32_t scale)
    : address_(address), shape_(shape), scale_(scale) {
  require(address % abi::cache_line == 0 && address + shape.bytes() > address, EINVAL);
  // Unlike new, calloc touches no page of a large ring that is never filled.
  block_.reset(
      std::calloc(1, ring().shape().bytes() + 2 * abi::cache_line));  // NOLINT(*-no-malloc)
  if (!block_) throw std::bad_alloc{};
  memory_ = static_cast<std::byte*>(block_.get()) + abi::cache_line;
  memory_ += -reinterpret_cast<std::uintptr_t>(memory_) % abi::cache_line;
}

std::uint64_t Shadow::slot_address(std::uint32_t index) const {
  return address_ + sizeof(RingHeader) + std::uint64_t{index % shape_.capacity} * shape_.stride;
}

WorkMirror::WorkMirror(abi::RingKind kind, Shadow shadow)
    : kind_(kind), shadow_(std::move(shadow)) {
  Shadow::owner_of(shadow_.ring()) = this;
}

void WorkMirror::attach(Handle handle, ChangedList& changed) {
  handle_ = handle;
  changed_ = &changed;
  note_change();
}

void WorkMirror::adopt_entries() {
  adopted_ = announced_ = fetched_ = shadow_.ring().header().produced;
}

void WorkMirror::note_stand_in(std::uint32_t index) {
  const std::uint32_t consumed = shadow_.ring().header().consumed;
  const std::uint32_t covered = stand_ins_end_ - consumed;
  if (covered > shadow_.shape().capacity || covered <= index - consumed) stand_ins_end_ = index + 1;
  ++stand_ins_noted_;
}

bool WorkMirror::announce(std::uint32_t produced) {
  const std::uint32_t more = (produced - announced_) & abi::DoorbellRecord::produced_mask;
  // No honest host is more than a ring ahead, and an old record seems far ahead.
  if (announced_ + more - shadow_.ring().header().consumed <= shadow_.shape().capacity)
    announced_ += more;
  return announced_ != fetched_;
}

void WorkMirror::plan_index(TransferList& list) {
  fetched_index_ = announced_;
  // Until the host has been told where adopted entries end, its index means nothing.
  if (adopted_ > 0) return;
  list.fetch(shadow_.header_address(offsetof(RingHeader, produced)), &fetched_index_,
             sizeof fetched_index_, true);
}

void WorkMirror::plan_entries(TransferList& list) const {
  const abi::RingShape& shape = shadow_.shape();
  for (std::uint32_t index = fetched_; index != announced_;) {
    const std::uint32_t count = std::min(
        {announced_ - index, slots_before_wrap(shape, index), Transfer::max_length / shape.stride});
    list.fetch(shadow_.slot_address(index), shadow_.ring().slot(index),
               std::size_t{count} * shape.stride);
    index += count;
  }
}

bool WorkMirror::on_entries() {
  RingHeader& header = shadow_.ring().header();
  header.produced = fetched_ = announced_;
  return kind_ == abi::RingKind::sends ||
         (kind_ == abi::RingKind::receives && header.notice == IBV_QPS_ERR);
}

void WorkMirror::take_snapshot(std::vector<StandIn>& stand_ins) {
  const abi::Ring ring = shadow_.ring();
  snapshot_ = {ring.header().consumed, ring.notice()};
  stand_ins_in_snapshot_ = stand_ins_noted_;
  if (stand_ins_noted_ == stand_ins_posted_ ||
      stand_ins_end_ - snapshot_.consumed > fetched_ - snapshot_.consumed)
    return;
  for (std::uint32_t index = snapshot_.consumed; index != stand_ins_end_; ++index) {
    // A slot that came to stand in before the last posting is known to the host.
    if (!abi::stands_in_since(ring, index, posted_.consumed)) continue;
    StandIn& staged = stand_ins.emplace_back(StandIn{shadow_.slot_address(index), {}});
    std::memcpy(staged.head.data(), ring.slot(index), staged.head.size());
  }
}

void WorkMirror::plan_posting(TransferList& list) {
  const auto post = [&](std::size_t offset, std::uint32_t& word) {
    list.store(shadow_.header_address(offset), &word, sizeof word, true);
  };
  if (adopted_ > 0) post(offsetof(RingHeader, produced), adopted_);
  if (snapshot_.state != posted_.state) post(offsetof(RingHeader, notice), snapshot_.state);
  if (snapshot_.consumed != posted_.consumed)
    post(offsetof(RingHeader, consumed), snapshot_.consumed);
}

bool WorkMirror::on_posted() {
  adopted_ = 0;
  stand_ins_posted_ = stand_ins_in_snapshot_;
  return std::exchange(posted_, snapshot_).state != IBV_QPS_ERR && posted_.state == IBV_QPS_ERR;
}

void CompletionMirror::detach() {
  ChangedList::remove(*this);
  IntrusiveList<CompletionMirror, Posting>::remove(*this);
}

void CompletionMirror::note_change(std::uint32_t satisfies) {
  satisfies_ |= satisfies;
  changed_.push_back(*this);
}

void CompletionMirror::move_to(Shadow& fresh, std::uint32_t consumed) {
  std::swap(shadow_, fresh);
  consumed_ = consumed;
  note_change(0);
}

std::uint32_t CompletionMirror::room() const {
  const std::uint32_t capacity = shadow_.shape().capacity;
  return has_overrun_ ? 0 : capacity - std::min(posted_ - consumed_, capacity);
}

void CompletionMirror::take_snapshot() {
  taken_ = shadow_.ring().header().produced - first();
  answers_ |= std::exchange(satisfies_, 0);
}

void CompletionMirror::plan_room(TransferList& list) {
  if (taken_ <= room()) return;
  list.fetch(shadow_.header_address(offsetof(RingHeader, consumed)), &consumed_, sizeof consumed_);
}

/// The host's index was fetched after these completions arose, so a want of room is an overrun.
void CompletionMirror::on_room() {
  const std::uint32_t fitting = std::min(taken_, room());
  posted_after_ = posted_ + fitting;
  if (fitting == taken_) return;
  has_overrun_ = true;
  ring_->on_overrun();
  for (std::uint32_t index = fitting; index < taken_; ++index) {
    ibv_wc lost{};
    std::memcpy(&lost, shadow_.ring().slot(first() + index), sizeof lost);
    if (QueuePair* qp = device_.find(wire::Qpn{lost.qp_num})) qp->on_overrun();
  }
}

void CompletionMirror::plan_entries(TransferList& list) {
  const abi::Ring ring = shadow_.ring();
  std::uint32_t from = first();
  for (std::uint32_t index = posted_; index != posted_after_;) {
    // Only a short store lands in order, so that a serial number vouches for its entry.
    const std::uint32_t count = std::min(
        {posted_after_ - index, slots_before_wrap(shadow_.shape(), index),
         slots_before_wrap(ring.shape(), from), Transfer::max_in_order / ring.shape().stride});
    list.store(shadow_.slot_address(index), ring.slot(from), count * abi::cache_line);
    for (const std::uint32_t end = index + count; index != end; ++from)
      reinterpret_cast<abi::CompletionEntry*>(ring.slot(from))->serial = ++index;
  }
}

void CompletionMirror::plan_index(TransferList& list) {
  list.store(shadow_.header_address(offsetof(RingHeader, produced)), &posted_after_,
             sizeof posted_after_, true);
}

/// Either this sees the program's arming, or the program's next poll sees the index.
void CompletionMirror::plan_armings(TransferList& list) {
  if (answers_ == 0 || !ring_->has_channel()) return;
  list.fetch(shadow_.header_address(offsetof(RingHeader, armings)), armings_.data(),
             sizeof armings_, true);
}

void CompletionMirror::on_posted() {
  posted_ = posted_after_;
  shadow_.ring().header().consumed += taken_;
  const std::uint32_t armed = (armings_[0] != answered_[0] ? abi::for_solicited : 0U) |
                              (armings_[1] != answered_[1] ? abi::for_any : 0U);
  const std::uint32_t answers = std::exchange(answers_, 0);
  if ((armed & answers) == 0) return;
  if (ring_->notify()) {
    answered_ = armings_;
  } else {
    note_change(answers);
  }
}

}  // namespace spindrift::engine
