#include "sim/card.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace spindrift::sim {
namespace {

constexpr unsigned mapping_shift = 48;

constexpr std::uint64_t own_address(std::uint64_t io_address) {
  return io_address & ((std::uint64_t{1} << mapping_shift) - 1);
}

}  // namespace

std::uint64_t SlowCopyEngine::map(std::uint64_t address, const MemoryBehaviour& behaviour) {
  mappings_.push_back({&behaviour});
  return (mappings_.size() - 1) << mapping_shift | address;
}

void SlowCopyEngine::unmap(std::uint64_t mapping, AddressRange range) {
  for (std::size_t index = 0; index < count_; ++index) make(pending(index));
  mappings_.at(mapping >> mapping_shift).holes.push_back(range);
}

void SlowCopyEngine::map_again(std::uint64_t mapping, AddressRange range) {
  std::erase_if(mappings_.at(mapping >> mapping_shift).holes,
                [&](AddressRange hole) { return hole.start == range.start; });
}

SlowCopyEngine::Verdict SlowCopyEngine::submit(const memory::Transfer& transfer) {
  const std::uint64_t mapping = transfer.address >> mapping_shift;
  if (mapping == 0 && verdict_on_rings) return *verdict_on_rings;
  if (count_ == capacity) return Verdict::later;
  if (random_.chance(miss_rate)) {
    has_missed_ = true;
    return Verdict::later;
  }
  const std::uint64_t start = own_address(transfer.address);
  const auto is_met = [&](AddressRange hole) {
    return start < hole.end && hole.start < start + transfer.length;
  };
  if (mapping >= mappings_.size() || std::ranges::any_of(mappings_[mapping].holes, is_met))
    return Verdict::refused;
  pending(count_++) = {transfer};
  return Verdict::accepted;
}

void SlowCopyEngine::make(Pending& each) {
  if (std::exchange(each.is_made, true)) return;
  const memory::Transfer& transfer = each.transfer;
  const bool is_store = transfer.direction == memory::Transfer::Direction::store;
  const std::uint64_t address = own_address(transfer.address);
  const MemoryBehaviour* behaviour = mappings_[transfer.address >> mapping_shift].behaviour;
  if (behaviour != nullptr && behaviour->permits) {
    behaviour->permits({address, transfer.local, transfer.length,
                        is_store ? memory::Copy::Kind::store : memory::Copy::Kind::fetch});
  }
  void* theirs = reinterpret_cast<void*>(address);
  std::memcpy(is_store ? theirs : transfer.local, is_store ? transfer.local : theirs,
              transfer.length);
}

SlowCopyEngine::Ended SlowCopyEngine::poll() {
  bool is_any_left = false;
  for (std::size_t index = 0; index < count_ && !is_stuck; ++index) {
    Pending& each = pending(index);
    if (each.is_made) continue;
    if ((each.transfer.is_fenced && is_any_left) || random_.chance(lateness)) {
      is_any_left = true;
    } else {
      overtakings += is_any_left ? 1 : 0;
      make(each);
    }
  }
  Ended ended{.has_failed = std::exchange(is_aborted_, false)};
  // The news of a transfer may come well after its bytes.
  if (!ended.has_failed && random_.chance(lateness / 2)) return ended;
  for (; count_ > 0 && pending(0).is_made; ++first_, --count_) ++ended.count;
  return ended;
}

void SlowCopyEngine::abort() {
  for (std::size_t index = 0; index < count_; ++index) pending(index).is_made = true;
  is_aborted_ = count_ > 0;
}

Card::Card(engine::Engine& engine, engine::Device& device, Random& random)
    : engine_(engine),
      copy_engine_(random.next()),
      host_(device, static_cast<wire::CoreIndex>(random.below(device.slices().size())),
            copy_engine_, [] {}) {}

void Card::settle() {
  constexpr int max_bursts = 1'000'000;
  const engine::HostInterface::Ticket ticket = host_.settle();
  for (int bursts = 0; !host_.has_settled(ticket); ++bursts) {
    if (bursts == max_bursts) {
      std::fputs("The simulated card never settles.\n", stderr);
      std::abort();  // Destructors settle too, and cannot throw.
    }
    engine_.poll();
  }
}

Card::Request::~Request() {
  if (card_ == nullptr) return;
  card_->settle();
  card_->host().resume();
}

CardArenas::CardArenas(Card& card) : card_(card) {
  const std::span<std::byte> doorbell = CardArenas::add(sizeof(abi::DoorbellQueue));
  start_with(doorbell, doorbell.size());
  ring_at(doorbell.data());
}

std::span<std::byte> CardArenas::add(std::size_t size) {
  return std::as_writable_bytes(std::span{blocks_.emplace_back(size / sizeof(Line))});
}

abi::Place CardArenas::name_of(abi::Place place) const {
  return {0, reinterpret_cast<std::uintptr_t>(blocks_[place.arena].data()) + place.offset};
}

}  // namespace spindrift::sim
