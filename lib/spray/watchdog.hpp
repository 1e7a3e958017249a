#pragma once

#include <algorithm>

#include "base/units.hpp"

namespace spindrift::spray {

/// The watchdog times the probes that ask a silent peer what it has, and says when to give the peer
/// up.
class Watchdog {
 public:
  void on_answer(Instant now) {
    answered_at_ = now;
    silent_since_ = probed_at_ = never;
    unanswered_ = 0;
  }

  /// Call it after each burst, saying whether an answer is awaited.
  void watch(bool awaiting, Instant now) {
    if (awaiting && silent_since_ == never) silent_since_ = probed_at_ = now;
  }

  Instant probe_deadline(Duration answer_time) const {
    if (silent_since_ == never) return never;
    const Duration first = std::max(answer_time, min_wait);
    const Duration backed_off = first * (1 << std::clamp(unanswered_ - eager_rounds + 1, 0, 12));
    return probed_at_ + std::min(backed_off, std::max(first, max_wait));
  }

  void on_probe(Instant now) {
    probed_at_ = now;
    ++unanswered_;
  }

  bool is_waiting() const { return silent_since_ != never; }
  /// At first, silence is more likely a dead path than a dead peer. So two probes go at once, on
  /// different paths, and the wait does not grow.
  bool is_eager() const { return unanswered_ < eager_rounds; }
  /// Counts probes as well as time, because this host may itself have been stopped.
  bool has_given_up(Instant now) const {
    return unanswered_ >= probes_before_giving_up && now - silent_since_ >= silence_limit;
  }
  bool was_live_after(Instant when) const { return answered_at_ > when || silent_since_ == never; }

 private:
  static constexpr int eager_rounds = 3;
  static constexpr Duration min_wait = 10us;
  static constexpr Duration max_wait = 8ms;
  static constexpr Duration silence_limit = 2s;
  static constexpr int probes_before_giving_up = 32;

  Instant answered_at_{};
  Instant silent_since_ = never;
  Instant probed_at_ = never;
  int unanswered_ = 0;
};

}  // namespace spindrift::spray
