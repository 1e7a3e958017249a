#include "memory/transfers.hpp"

#include <cassert>

namespace spindrift::memory {

Transfers::Verdict Transfers::submit(const Transfer& transfer) {
  assert(transfer.length > 0 && transfer.length <= Transfer::max_length);
  if (is_burst_over() || is_draining_ || is_halted()) return Verdict::later;
  if (transfer.address + transfer.length < transfer.address) return Verdict::refused;
  const Verdict verdict = engine_.submit(transfer);
  if (verdict != Verdict::accepted) return verdict;
  const bool is_store = transfer.direction == Transfer::Direction::store;
  ++(is_store ? counters_.stores : counters_.fetches);
  (is_store ? counters_.stored_bytes : counters_.fetched_bytes) += transfer.length;
  allowance_ -= cost_of_a_transfer + transfer.length;
  ++submitted_;
  return verdict;
}

bool Transfers::poll() {
  if (is_idle() || is_halted()) return false;
  const CopyEngine::Ended ended = engine_.poll();
  if (ended.has_failed) {
    halt();
    return false;
  }
  ended_ += ended.count;
  return ended.count > 0;
}

void Transfers::restart() {
  is_halted_ = is_draining_ = false;
  if (is_idle()) return;
  engine_.abort();
  engine_.poll();
  ended_ = submitted_;
}

void TransferList::clear() {
  transfers_.clear();
  submitted_ = 0;
  is_refused_ = false;
}

void TransferList::fetch(std::uint64_t address, void* into, std::size_t size, bool is_fenced) {
  transfers_.push_back(
      {address, into, static_cast<std::uint32_t>(size), Transfer::Direction::fetch, is_fenced});
}

void TransferList::store(std::uint64_t address, void* from, std::size_t size, bool is_fenced) {
  transfers_.push_back(
      {address, from, static_cast<std::uint32_t>(size), Transfer::Direction::store, is_fenced});
}

TransferList::State TransferList::advance(Transfers& through) {
  do {
    while (!is_refused_ && submitted_ < transfers_.size()) {
      const Transfers::Verdict verdict = through.submit(transfers_[submitted_]);
      is_refused_ = verdict == Transfers::Verdict::refused;
      if (verdict != Transfers::Verdict::accepted) break;
      last_ = through.latest();
      ++submitted_;
    }
  } while (!through.has_ended(last_) && through.poll());
  if (!through.has_ended(last_)) return State::under_way;
  if (is_refused_) return State::refused;
  return submitted_ == transfers_.size() ? State::done : State::under_way;
}

}  // namespace spindrift::memory
