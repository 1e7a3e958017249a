#pragma once

#include <array>
#include <deque>
#include <memory>

#include "engine/ring_mirror.hpp"

namespace spindrift::engine {

class SessionSlice;

/// Brings in what one program on a host has posted. A *round* fetches its doorbell's records, and
/// then the entries that those announce, so it ends with all that was posted before it began.
class RingFetcher : NonMovable {
 public:
  using State = memory::TransferList::State;

  RingFetcher(std::uint64_t doorbell, SessionSlice& slice) : doorbell_(doorbell), slice_(slice) {}

  // Messages call these. No round may be under way when a mirror is taken out.

  /// Makes sure that exchange() needs no memory for this handle.
  void reserve(abi::RingKind kind, Handle handle);
  /// Either of the two may be null.
  void exchange(abi::RingKind kind, Handle handle, std::unique_ptr<WorkMirror>& mirror);

  /// Until it has a ring, the program need not have pinned its doorbell.
  bool has_rings() const { return rings_ > 0; }
  /// The program knows that it has to wake the engine.
  bool is_napping() const { return empty_rounds_ > patience; }
  /// One more round follows, at least, and the program is then told of any nap again.
  void wake() { empty_rounds_ = std::min(empty_rounds_, patience); }
  /// Returns whether the latest round has brought work.
  bool is_busy() const { return empty_rounds_ == 0; }

  void begin_round();
  bool is_in_round() const { return phase_ != Phase::idle; }
  /// It may throw for want of memory, and can then be called again.
  State advance(memory::Transfers& transfers);
  /// No transfer may be under way.
  void give_up() { phase_ = Phase::idle; }

 private:
  enum class Phase : std::uint8_t { idle, records, indices, entries };

  /// Each look at an empty doorbell crosses the bus, so a nap soon follows.
  static constexpr unsigned patience = 4;
  static constexpr std::uint32_t min_window = 4;
  static constexpr std::uint32_t max_window = 128;
  static constexpr std::size_t kinds = 3;
  static constexpr std::size_t slice_size = 256;

  void plan();
  void on_records();
  void on_indices();
  void on_entries();
  void for_mirrors_in_slice(auto&& visit);

  std::uint64_t doorbell_;
  SessionSlice& slice_;
  std::array<std::deque<std::unique_ptr<WorkMirror>>, kinds> mirrors_;  // by kind and handle
  std::size_t rings_ = 0;
  IntrusiveList<WorkMirror, Behind> behind_;

  Phase phase_ = Phase::idle;
  memory::TransferList list_;
  bool is_planned_ = false;
  bool announces_nap_ = false;
  unsigned empty_rounds_ = 0;
  std::uint32_t naps_ = 0;
  std::uint32_t read_ = 0;  // So many records have been dealt with.
  std::uint32_t read_before_round_ = 0;
  /// A card that has been lapped reads the indices of this slice of the rings next.
  struct {
    std::size_t kind = kinds;
    std::size_t first = 0;
  } scan_;
  std::uint32_t window_ = min_window;
  std::array<abi::DoorbellRecord, max_window> records_{};
};

}  // namespace spindrift::engine
