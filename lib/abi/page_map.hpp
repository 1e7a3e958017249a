// Which of a region's pages have left the application since it was registered. The provider writes
// this in shared memory, and the engine reads it just before each copy.
//
// A page that is `gone` fails every copy, for as long as the region lasts. One that is `leaving` is
// named by a call that has not returned, and may yet stay.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "abi/ring.hpp"
#include "base/address_range.hpp"

namespace spindrift::abi {

class PageMap {
 public:
  enum class State : std::uint8_t { present, leaving, gone };

  /// No system has smaller pages.
  static constexpr std::uint64_t page_size = 4096;

  static std::size_t bytes_for(AddressRange region);

  /// `memory` starts out zeroed.
  PageMap(std::byte* memory, AddressRange region);

  const AddressRange& region() const { return region_; }
  /// Returns whether any page has ever been other than present.
  bool is_marked() const { return words_[0].load(std::memory_order_relaxed) != 0; }
  /// Returns the worst state among the pages that the range has in common with the region.
  State state_of(AddressRange range) const;

  // One thread at a time may call these, which also ignore what is outside the region.
  void set_leaving(AddressRange range, bool is_leaving) const;
  void set_gone(AddressRange range) const;

 private:
  using Word = std::atomic<std::uint64_t>;

  /// Visits the two words and the mask of each 64 pages.
  void for_words(AddressRange range, auto&& visit) const;

  Word* words_;  // The mark comes first, and then words of `leaving` and of `gone` alternate.
  AddressRange region_;
};

/// Keeps an application's changes to its mappings apart from the engine's copies. There is one for
/// each context, in shared memory that starts out zeroed. The engine never waits at it.
class CopyGate {
 public:
  /// What a core finds on its way in.
  struct View {
    std::uint64_t bits;

    bool is_plain() const { return bits < marked; }
    bool has_marked_pages() const { return (bits & marked) != 0; }
    /// Some registered page may be unmapped or protected without its being marked first.
    bool may_fault() const { return (bits & faulting) != 0; }
    bool is_closed() const { return bits >= closer; }
  };

  // The engine calls these around each batch of copies.
  View enter() { return {state_.fetch_add(1)}; }
  void leave() {
    state_.fetch_sub(1, std::memory_order_release);
    batches_.store(batches() + 1, std::memory_order_relaxed);
  }

  // The provider calls the rest. A batch that enters after one of these sees the marks made before
  // it.
  void note_marked_pages() { state_.fetch_or(marked); }
  void expect_faults() { state_.fetch_or(faulting); }
  /// Puts off the batches that can wait. Closings may nest.
  void close() { state_.fetch_add(closer); }
  void open() { state_.fetch_sub(closer); }
  bool is_copying() const { return state_.load() % marked != 0; }
  /// It changes while the engine copies. With several cores it is no exact count.
  std::uint32_t batches() const { return batches_.load(std::memory_order_relaxed); }

 private:
  // The bits below it count the batches under way.
  static constexpr std::uint64_t marked = 1ULL << 16;
  static constexpr std::uint64_t faulting = 1ULL << 17;
  static constexpr std::uint64_t closer = 1ULL << 18;

  alignas(cache_line) std::atomic<std::uint64_t> state_;
  alignas(cache_line) std::atomic<std::uint32_t> batches_;  // Pollers read it.
};

}  // namespace spindrift::abi
