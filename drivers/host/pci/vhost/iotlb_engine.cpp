#include "host/pci/vhost/iotlb_engine.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "memory/own_space.hpp"
#include "os/alarm.hpp"

namespace spindrift::pci::vhost {

using memory::Transfer;

namespace {

void copy_on_core(const Transfer& piece) {
  if (piece.is_fenced) std::atomic_thread_fence(std::memory_order_seq_cst);
  memory::Copy copy{};
  copy.address = piece.address;
  copy.local = piece.local;
  copy.length = piece.length;
  copy.kind = piece.direction == Transfer::Direction::store ? memory::Copy::Kind::store
                                                            : memory::Copy::Kind::fetch;
  memory::copy_directly(copy);
}

}  // namespace

IotlbEngine::IotlbEngine(const Iotlb& iotlb, Demands& demands, const os::Descriptor& alarm,
                         std::unique_ptr<memory::CopyEngine> mover)
    : iotlb_(iotlb), demands_(demands), alarm_(alarm), mover_(std::move(mover)) {
  if (mover_) ends_.reserve(max_under_way);
}

IotlbEngine::Verdict IotlbEngine::submit(const Transfer& transfer) {
  if (transfer.length > Transfer::max_length ||
      transfer.address > io_address_limit - transfer.length)
    return Verdict::refused;
  if (next_piece_ < piece_count_ || ends_.size() == max_under_way) return Verdict::later;

  begun_ = accepted_ + 1;
  const Verdict verdict = translate(transfer);
  if (verdict != Verdict::accepted) {
    piece_count_ = 0;
    begun_ = accepted_;
  } else if (mover_) {
    ++accepted_;
    ends_.push_back(pieces_given_ += piece_count_);
    feed_mover();
  } else {
    ++accepted_;
    for (; next_piece_ < piece_count_; ++next_piece_) copy_on_core(pieces_[next_piece_]);
    ++unreported_.count;
  }
  publish_progress();
  return verdict;
}

IotlbEngine::Verdict IotlbEngine::translate(const Transfer& transfer) {
  const bool is_store = transfer.direction == Transfer::Direction::store;
  const bool is_in_order = is_store && transfer.length <= Transfer::max_in_order;
  next_piece_ = piece_count_ = 0;
  for (std::uint32_t done = 0; done < transfer.length;) {
    const std::uint64_t address = transfer.address + done;
    const auto here = reinterpret_cast<std::uintptr_t>(iotlb_.find(address, is_store));
    if (here == 0) return demand({page_of(address), transfer.address + transfer.length}, is_store);
    const auto length = static_cast<std::uint32_t>(
        std::min<std::uint64_t>(transfer.length - done, io_page - address % io_page));
    Transfer* const last = done > 0 ? &pieces_[piece_count_ - 1] : nullptr;
    if (last != nullptr && last->address + last->length == here) {
      last->length += length;
    } else {
      pieces_[piece_count_++] = {here, static_cast<std::byte*>(transfer.local) + done, length,
                                 transfer.direction,
                                 transfer.is_fenced || (is_in_order && done > 0)};
    }
    done += length;
  }
  return Verdict::accepted;
}

IotlbEngine::Verdict IotlbEngine::demand(AddressRange pages, bool is_write) {
  Demand* idle = nullptr;
  bool is_asked = false;
  for (Demand& each : demands_.slots) {
    Demand::State state = each.state;
    if (state == Demand::State::asked) {
      is_asked |= each.is_write == is_write && each.pages.contains(pages.start);
      continue;
    }
    if (state == Demand::State::refused) {
      const bool is_void = each.refused_in_era != demands_.era;
      const bool is_ours = each.is_write == is_write && each.refused_page == pages.start;
      if (is_void || is_ours) each.state = state = Demand::State::idle;
      if (is_ours && !is_void) return Verdict::refused;
    }
    if (state == Demand::State::idle) idle = &each;
  }
  if (is_asked) return Verdict::later;
  // Refusals that nobody has come back for must not keep the slots. If all are being answered, the
  // waker is called for those.
  for (std::size_t i = 0; idle == nullptr && i < demands_.slots.size(); ++i) {
    Demand& victim = demands_.slots[next_victim_++ % demands_.slots.size()];
    if (victim.state != Demand::State::asked) idle = &victim;
  }
  if (idle != nullptr) {
    idle->pages = pages;
    idle->is_write = is_write;
    idle->state = Demand::State::asked;
    os::ring(alarm_);
  }
  return Verdict::later;
}

void IotlbEngine::feed_mover() {
  // The mover has no translation of its own that could refuse.
  while (next_piece_ < piece_count_ && mover_->submit(pieces_[next_piece_]) == Verdict::accepted)
    ++next_piece_;
}

void IotlbEngine::count_moved() {
  const Ended moved = mover_->poll();
  pieces_moved_ += moved.count;
  unreported_.has_failed |= moved.has_failed;
  for (; !ends_.empty() && ends_.front() <= pieces_moved_; ends_.drop_front(1)) ++unreported_.count;
}

IotlbEngine::Ended IotlbEngine::poll() {
  if (!ends_.empty()) {
    feed_mover();
    count_moved();
    publish_progress();
  }
  return unreported_.count > 0 ? std::exchange(unreported_, {}) : Ended{};
}

void IotlbEngine::abort() {
  if (ends_.empty()) return;
  mover_->abort();
  if (next_piece_ < piece_count_) {
    pieces_moved_ += piece_count_ - std::exchange(next_piece_, piece_count_);
    unreported_.has_failed = true;
  }
  count_moved();
  publish_progress();
}

void IotlbEngine::publish_progress() {
  const std::uint64_t ended = accepted_ - ends_.size();
  ended_ = ended;
  std::uint64_t awaited = awaited_;
  if (awaited != 0 && ended >= std::min(awaited, accepted_) &&
      awaited_.compare_exchange_strong(awaited, 0)) {
    os::ring(alarm_);
  }
}

void IotlbEngine::begin_drain() {
  // Either a submit() is counted here, or it finds the translations gone.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  awaited_ = begun_.load();
}

bool IotlbEngine::has_drained() const {
  const std::uint64_t awaited = std::min(awaited_.load(), begun_.load());
  return ended_ >= awaited;
}

}  // namespace spindrift::pci::vhost
