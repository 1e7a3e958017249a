#include "engine/ring_fetcher.hpp"

#include <algorithm>

#include "engine/session_slice.hpp"

namespace spindrift::engine {

using abi::DoorbellQueue;
using abi::DoorbellRecord;

void RingFetcher::reserve(abi::RingKind kind, Handle handle) {
  auto& table = mirrors_.at(static_cast<std::size_t>(kind));
  if (handle >= table.size()) table.resize(handle + 1);
}

void RingFetcher::exchange(abi::RingKind kind, Handle handle, std::unique_ptr<WorkMirror>& mirror) {
  auto& table = mirrors_.at(static_cast<std::size_t>(kind));
  if (handle >= table.size()) return;
  rings_ += mirror ? 1 : 0;
  table[handle].swap(mirror);
  wake();
  if (!mirror) return;
  --rings_;
  IntrusiveList<WorkMirror, Behind>::remove(*mirror);
  IntrusiveList<WorkMirror, Changed>::remove(*mirror);
  IntrusiveList<WorkMirror, Posting>::remove(*mirror);
}

void RingFetcher::for_mirrors_in_slice(auto&& visit) {
  const auto& table = mirrors_.at(scan_.kind);
  for (std::size_t handle = scan_.first; handle < std::min(scan_.first + slice_size, table.size());
       ++handle) {
    if (table[handle]) visit(*table[handle]);
  }
}

void RingFetcher::begin_round() {
  phase_ = Phase::records;
  is_planned_ = false;
  read_before_round_ = read_;
  window_ = min_window;
  // It counts as empty from now on, so that a wake() during the round is not forgotten at its end.
  announces_nap_ = empty_rounds_ == patience;
  if (!is_napping()) ++empty_rounds_;
  if (announces_nap_) ++naps_;
}

void RingFetcher::plan() {
  list_.clear();
  if (phase_ == Phase::records) {
    // Either the program sees the nap after it has rung, or this sees its record.
    if (announces_nap_)
      list_.store(doorbell_ + offsetof(DoorbellQueue, naps), &naps_, sizeof naps_);
    const std::uint32_t first = read_ % DoorbellQueue::capacity;
    window_ = std::min(window_, DoorbellQueue::capacity - first);
    list_.fetch(doorbell_ + offsetof(DoorbellQueue, records) + first * sizeof(DoorbellRecord),
                records_.data(), window_ * sizeof(DoorbellRecord), announces_nap_);
  } else if (phase_ == Phase::indices) {
    // All that the records up to this count announce is in the indices that are fetched after it.
    if (scan_.kind == 0 && scan_.first == 0)
      list_.fetch(doorbell_ + offsetof(DoorbellQueue, rung), &read_, sizeof read_);
    for_mirrors_in_slice([this](WorkMirror& mirror) { mirror.plan_index(list_); });
  } else {
    behind_.for_each([this](const WorkMirror& mirror) { mirror.plan_entries(list_); });
  }
}

void RingFetcher::on_records() {
  announces_nap_ = false;
  for (const DoorbellRecord& record : std::span{records_}.first(window_)) {
    const auto lead =
        static_cast<std::uint32_t>((record.serial - read_ - 1) & DoorbellRecord::serial_mask);
    if (lead != 0) {
      // A slot that has not been written yet is blank, or a lap behind.
      const bool is_due = lead == DoorbellRecord::serial_mask + 1 - DoorbellQueue::capacity ||
                          std::bit_cast<std::uint64_t>(record) == 0;
      phase_ = is_due ? Phase::entries : Phase::indices;
      if (!is_due) scan_ = {0, 0};
      return;
    }
    ++read_;
    if (record.kind >= mirrors_.size() || record.handle >= mirrors_[record.kind].size()) continue;
    WorkMirror* mirror = mirrors_[record.kind][record.handle].get();
    if (mirror != nullptr && mirror->announce(record.produced)) behind_.push_back(*mirror);
  }
  window_ = std::min(4 * window_, max_window);
  // Any further record was written after the round began.
  if (read_ - read_before_round_ >= DoorbellQueue::capacity) phase_ = Phase::entries;
}

void RingFetcher::on_indices() {
  for_mirrors_in_slice([this](WorkMirror& mirror) {
    if (mirror.announce_fetched_index()) behind_.push_back(mirror);
  });
  scan_.first += slice_size;
  if (scan_.first >= mirrors_.at(scan_.kind).size()) scan_ = {scan_.kind + 1, 0};
  phase_ = Phase::entries;
}

void RingFetcher::on_entries() {
  while (WorkMirror* mirror = behind_.pop_front()) {
    if (!mirror->on_entries()) continue;
    slice_.ring(mirror->handle());
    empty_rounds_ = 0;
  }
  phase_ = scan_.kind < mirrors_.size() ? Phase::indices : Phase::idle;
}

RingFetcher::State RingFetcher::advance(memory::Transfers& transfers) {
  while (phase_ != Phase::idle) {
    if (!is_planned_) plan();
    is_planned_ = true;
    if (const State state = list_.advance(transfers); state != State::done) return state;
    is_planned_ = false;
    switch (phase_) {
      case Phase::records: on_records(); break;
      case Phase::indices: on_indices(); break;
      default: on_entries();
    }
  }
  return State::done;
}

}  // namespace spindrift::engine
