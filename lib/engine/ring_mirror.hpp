// The engine's ends of a host's rings work on *shadows* in the card's memory, just as they do on a
// local client's rings. A mirror keeps a shadow in step with the host's ring, by transfers.
#pragma once

#include <array>
#include <cstdlib>
#include <memory>
#include <vector>

#include "abi/doorbell_queue.hpp"
#include "abi/entries.hpp"
#include "base/intrusive_list.hpp"
#include "engine/work_rings.hpp"
#include "memory/transfers.hpp"

namespace spindrift::engine {

class CompletionRing;
class DeviceSlice;

/// A mirror has a hook for each list that it can be on.
struct Behind;
struct Changed;
struct Posting;

/// A ring of the host's, and zeroed memory for its shadow.
class Shadow {
 public:
  /// Throws EINVAL if the ring is misplaced. The shadow has `scale` times its capacity.
  Shadow(std::uint64_t address, abi::RingShape shape, std::uint32_t scale = 1);

  std::byte* memory() const { return memory_; }
  abi::Ring ring() const { return {memory_, {shape_.capacity * scale_, shape_.stride}}; }
  /// These are the host's.
  const abi::RingShape& shape() const { return shape_; }
  std::uint64_t header_address(std::size_t offset) const { return address_ + offset; }
  std::uint64_t slot_address(std::uint32_t index) const;

  /// The word before a shadow leads to its mirror, so that a queue pair needs no pointer.
  static void*& owner_of(const abi::Ring& shadow) {
    return reinterpret_cast<void**>(&shadow.header())[-1];
  }

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }  // NOLINT(*-no-malloc)
  };

  std::uint64_t address_;
  abi::RingShape shape_;
  std::uint32_t scale_;
  std::unique_ptr<void, Free> block_;
  std::byte* memory_ = nullptr;
};

/// Entries come from the host. The index of those consumed and the state go back.
class WorkMirror : public ListHook<Behind>, public ListHook<Changed>, public ListHook<Posting> {
 public:
  using ChangedList = IntrusiveList<WorkMirror, Changed>;
  /// The start of a send entry, which is all that abi::stand_in() changes.
  struct StandIn {
    std::uint64_t address;
    std::array<std::byte, offsetof(abi::SendEntry, operands)> head;
  };

  WorkMirror(abi::RingKind kind, Shadow shadow);
  static WorkMirror& of(const WorkRing& shadow) {
    return *static_cast<WorkMirror*>(Shadow::owner_of(shadow.ring()));
  }

  std::byte* memory() const { return shadow_.memory(); }
  Handle handle() const { return handle_; }
  void attach(Handle handle, ChangedList& changed);
  /// The shadow has been given the entries of another, and the host must go on after them.
  void adopt_entries();

  // The engine's end calls these.
  void note_change() { changed_->push_back(*this); }
  void note_stand_in(std::uint32_t index);

  // These bring entries in.

  /// Takes the host's word for the low bits of its index. Returns whether entries are to be
  /// fetched.
  bool announce(std::uint32_t produced);
  void plan_index(memory::TransferList& list);
  bool announce_fetched_index() { return announce(fetched_index_); }
  void plan_entries(memory::TransferList& list) const;
  /// Lets the engine see them, and returns whether its queue pair must look.
  bool on_entries();

  // These post what the engine has done. Apart from the last, they may be repeated.

  void take_snapshot(std::vector<StandIn>& stand_ins);
  void plan_posting(memory::TransferList& list);
  /// Returns whether the host has been told of an error, after which it rings for receives.
  bool on_posted();

 private:
  struct Words {
    std::uint32_t consumed = 0;
    std::uint32_t state = 0;
  };

  abi::RingKind kind_;
  Shadow shadow_;
  Handle handle_ = 0;
  ChangedList* changed_ = nullptr;
  std::uint32_t fetched_ = 0;
  std::uint32_t announced_ = 0;
  std::uint32_t fetched_index_ = 0;
  std::uint32_t adopted_ = 0;  // So many entries came from another ring, unknown to the host.
  Words snapshot_;
  Words posted_;
  // Slots from `consumed` up to these may stand in for others, unknown to the host.
  std::uint32_t stand_ins_end_ = 0;
  std::uint32_t stand_ins_in_snapshot_ = 0;
  std::uint32_t stand_ins_noted_ = 0;
  std::uint32_t stand_ins_posted_ = 0;
};

/// Entries go to the host. Its index and its armings come back, when they matter.
class CompletionMirror : public ListHook<Changed>, public ListHook<Posting> {
 public:
  using ChangedList = IntrusiveList<CompletionMirror, Changed>;
  /// The host may poll completions, and earn new ones, before the card knows that they have landed.
  static constexpr std::uint32_t scale = 2;

  CompletionMirror(Shadow shadow, DeviceSlice& device, ChangedList& changed)
      : shadow_(std::move(shadow)), device_(device), changed_(changed) {}

  const Shadow& shadow() const { return shadow_; }
  void attach(CompletionRing& ring) { ring_ = &ring; }
  void detach();
  /// `satisfies` has the kinds of arming that the newly published completions answer.
  void note_change(std::uint32_t satisfies);

  /// Returns how many completions have been posted beyond that index of the host's.
  std::uint32_t posted_since(std::uint32_t consumed) const { return posted_ - consumed; }
  /// Goes on at the same index of the host's, and gives the old shadow in exchange.
  void move_to(Shadow& fresh, std::uint32_t consumed);

  // These are the steps of posting, in order. Those that plan may be repeated.

  void take_snapshot();
  void plan_room(memory::TransferList& list);
  void on_room();
  void plan_entries(memory::TransferList& list);
  void plan_index(memory::TransferList& list);
  void plan_armings(memory::TransferList& list);
  void on_posted();

 private:
  using Armings = std::array<std::uint32_t, 2>;

  std::uint32_t first() const { return shadow_.ring().header().consumed; }
  std::uint32_t room() const;

  Shadow shadow_;
  DeviceSlice& device_;
  ChangedList& changed_;
  CompletionRing* ring_ = nullptr;
  std::uint32_t satisfies_ = 0;
  // These count in the host's ring, whose indices need not be the shadow's.
  std::uint32_t consumed_ = 0;  // It is as last fetched.
  std::uint32_t posted_ = 0;
  std::uint32_t posted_after_ = 0;
  // These describe the posting that is under way.
  std::uint32_t taken_ = 0;
  std::uint32_t answers_ = 0;
  Armings armings_{};
  Armings answered_{};
  bool has_overrun_ = false;
};

}  // namespace spindrift::engine
