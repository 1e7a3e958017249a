// A simulated card, whose host's rings and payloads are all behind a slow copy engine.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "client/arenas.hpp"
#include "engine/engine.hpp"
#include "engine/host_interface.hpp"
#include "sim/memory.hpp"

namespace spindrift::sim {

/// It makes each transfer at some later poll, in any order that the fences allow. An I/O address is
/// an address of this process's, with the number of a mapping above it.
class SlowCopyEngine final : public memory::CopyEngine {
 public:
  struct Mapping {
    const MemoryBehaviour* behaviour = nullptr;
    std::vector<AddressRange> holes{};
  };

  explicit SlowCopyEngine(std::uint64_t seed) : random_(seed), pending_(capacity) {}

  Verdict submit(const memory::Transfer& transfer) override;
  Ended poll() override;
  void abort() override;

  /// Returns the I/O address of `address` in a new mapping. Rings need none.
  std::uint64_t map(std::uint64_t address, const MemoryBehaviour& behaviour);
  /// As an IOMMU's invalidation does, this first ends the transfers that are under way.
  void unmap(std::uint64_t mapping, AddressRange range);
  void map_again(std::uint64_t mapping, AddressRange range);
  /// Returns whether it has put a transfer off for want of a translation, since the last call.
  bool take_miss() { return std::exchange(has_missed_, false); }

  double lateness = 0.5;    // This is the chance that a poll leaves a transfer for later.
  double miss_rate = 0.02;  // This is the chance that a transfer is put off.
  std::optional<Verdict> verdict_on_rings{};
  bool is_stuck = false;
  std::uint64_t overtakings = 0;  // So many transfers were made before an earlier one.

 private:
  struct Pending {
    memory::Transfer transfer;
    bool is_made = false;
  };
  static constexpr std::size_t capacity = 48;

  Pending& pending(std::size_t index) { return pending_[(first_ + index) % capacity]; }
  void make(Pending& each);

  Random random_;
  std::deque<Mapping> mappings_{1};
  std::vector<Pending> pending_;
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  bool has_missed_ = false;
  bool is_aborted_ = false;
};

class Card : NonMovable {
 public:
  Card(engine::Engine& engine, engine::Device& device, Random& random);

  engine::HostInterface& host() { return host_; }
  SlowCopyEngine& copy_engine() { return copy_engine_; }
  /// Answers the copy engine's misses.
  void serve() {
    if (copy_engine_.take_miss()) host_.wake();
  }
  /// Polls the engine, with no time passing, until it stands still.
  void settle();

  /// While this lives the device stands still, as it must for a request.
  class Request : NonMovable {
   public:
    explicit Request(Card* card) : card_(card) {
      if (card_ != nullptr) card_->settle();
    }
    ~Request();

   private:
    Card* card_;
  };

 private:
  engine::Engine& engine_;
  SlowCopyEngine copy_engine_;
  engine::HostInterface host_;
};

/// Each block is an arena on the heap, which lasts as long as these do.
class CardArenas final : public client::Arenas {
 public:
  explicit CardArenas(Card& card);

  void wake_engine() override { card_.host().wake(); }

 private:
  struct alignas(abi::cache_line) Line {
    std::array<std::byte, abi::cache_line> bytes{};
  };

  std::span<std::byte> add(std::size_t size) override;
  abi::Place name_of(abi::Place place) const override;

  Card& card_;
  std::vector<std::vector<Line>> blocks_;
};

}  // namespace spindrift::sim
