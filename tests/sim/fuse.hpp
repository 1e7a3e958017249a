// Makes allocations fail, through the operator new in allocation_test.cpp.
#pragma once

#include <functional>
#include <utility>

#include "sim/world.hpp"

namespace spindrift::sim {

struct Fuse {
  /// Counts down, and the allocation that makes it zero fails.
  std::size_t left = 0;
  /// Whether all later ones then fail too.
  bool stays_blown = false;
  std::size_t failures = 0;

  bool fails() {
    const bool is_failing = left > 0 ? --left == 0 : stays_blown;
    failures += is_failing ? 1 : 0;
    return is_failing;
  }
  /// Only while the step runs, and only on this thread.
  void apply_to(const std::function<void()>& step) {
    active = this;
    try {
      step();
    } catch (...) {
      active = nullptr;
      throw;
    }
    active = nullptr;
  }

  static inline thread_local Fuse* active = nullptr;
};

/// Times without memory for a world's engines and its fabric. Its applications have enough.
class Shortages : NonMovable {
 public:
  struct Shortage {
    std::size_t begins_with;  // counting allocations from 1, and from the end of the last
    Duration length;          // with none, only that allocation fails
  };

  Shortages(World& world, std::vector<Shortage> plan) : world_(world), plan_(std::move(plan)) {
    arm();
    world.set_around_bursts([this](const std::function<void()>& burst) { run(burst); });
  }

  /// A few, of up to that length. Most begin early, while the queues are still growing.
  static std::vector<Shortage> draw(std::uint64_t seed, Duration longest) {
    Random random{~seed};
    std::vector<Shortage> plan(1 + random.below(3));
    for (Shortage& each : plan) {
      each.begins_with = 1 + random.below(8U << random.below(7));
      each.length =
          random.chance(0.5) ? Duration{} : random.up_to(longest / (1 << random.below(8)));
    }
    return plan;
  }

  std::size_t failures() const { return fuse_.failures; }

 private:
  void arm() {
    const bool has_next = next_ < plan_.size();
    fuse_.left = has_next ? plan_[next_].begins_with : 0;
    fuse_.stays_blown = has_next && plan_[next_].length > Duration{};
    ends_at_ = never;
  }
  void run(const std::function<void()>& burst) {
    if (world_.now() >= ends_at_) arm();
    fuse_.apply_to(burst);
    if (fuse_.left == 0 && ends_at_ == never && next_ < plan_.size())
      ends_at_ = world_.now() + plan_[next_++].length;
  }

  World& world_;
  std::vector<Shortage> plan_;
  std::size_t next_ = 0;
  Fuse fuse_;
  Instant ends_at_ = never;
};

}  // namespace spindrift::sim
