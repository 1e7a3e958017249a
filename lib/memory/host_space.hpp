#pragma once

#include <array>
#include <optional>

#include "base/address_range.hpp"
#include "memory/address_space.hpp"
#include "memory/transfers.hpp"

namespace spindrift::memory {

/// The memory of a program on a host, behind a copy engine that works in any order. A copy counts
/// as finished, and a batch as failed, only when no transfer before it is under way. So no buffer
/// is freed under one.
///
/// All of a host's spaces are served by one copy queue, which makes atomics atomic among them.
class HostSpace final : public AddressSpace {
 public:
  explicit HostSpace(Transfers& transfers) : transfers_(transfers) {}

  Progress copy(std::span<const Copy> batch) override;
  std::string_view method() const override { return "dma"; }

 private:
  using Verdict = Transfers::Verdict;

  struct Begun {
    Transfers::Number number;
    AddressRange range;
    bool is_store;
    bool announces;      // A program may be waiting for this store, and then trusts all before it.
    std::uint64_t word;  // The batch may move, so a word is stored from here.
  };
  static constexpr std::size_t window = 64;

  Begun& begun(std::size_t index) { return begun_[(first_ + index) % window]; }
  Verdict begin(const Copy& copy);
  Verdict begin_atomic(const Copy& copy, Begun& next);
  bool must_wait(const Begun& next);

  Transfers& transfers_;
  std::array<Begun, window> begun_{};  // These stand for the front of the batch.
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  std::optional<Transfers::Number> atomic_fetch_;  // The next copy is an atomic, and has begun.
  bool is_refused_ = false;                        // The next copy has been.
};

}  // namespace spindrift::memory
