#include "spray/paths.hpp"

#include <algorithm>

namespace spindrift::spray {
namespace {

constexpr std::size_t ports_per_core = (0x10000 - wire::first_source_port) / wire::most_cores;
constexpr std::size_t clean_paths_kept = 8;
/// Without this, a sender with one packet in flight would never leave its first path.
constexpr unsigned explore_every = 4;
constexpr std::uint8_t skip_after_congestion = 1;
constexpr std::uint8_t skip_after_loss = 4;
constexpr std::uint8_t losses_to_retire = 2;
constexpr int round_trips_before_revival = 8;
constexpr std::uint8_t most_revival_doublings = 6;

PathIndex following(PathIndex path) { return static_cast<PathIndex>((path + 1U) % path_count); }

}  // namespace

Paths::Paths(Random& random, wire::CoreIndex remote_core)
    : first_port_(wire::source_port_for(remote_core, random.below(ports_per_core - path_count))) {}

std::optional<PathIndex> Paths::recycle() {
  while (!clean_.empty()) {
    const PathIndex path = clean_.pop_front();
    if (paths_[path].losses_in_a_row == 0) return path;
  }
  return {};
}

PathIndex Paths::explore() {
  // Ends, because no more than half are ever retired and each pass uses up the others' skips.
  for (;;) {
    explored_ = following(explored_);
    Path& path = paths_[explored_];
    if (path.is_retired()) continue;
    if (path.turns_to_skip == 0) return explored_;
    --path.turns_to_skip;
  }
}

PathIndex Paths::for_data() {
  const auto recycled = ++picks_ % explore_every == 0 ? std::nullopt : recycle();
  const PathIndex path = recycled ? *recycled : explore();
  paths_[path].used = true;
  return path;
}

PathIndex Paths::for_resend(PathIndex lost_on) {
  const PathIndex proven = recycle().value_or(last_delivered_);
  return proven != lost_on && paths_[proven].losses_in_a_row == 0 ? proven : explore();
}

PathIndex Paths::for_control() {
  do {
    control_ = following(control_);
  } while (paths_[control_].is_retired());
  return control_;
}

std::optional<PathIndex> Paths::for_revival(Instant now, Duration round_trip) {
  if (now < next_revival_) return {};
  auto* due = std::ranges::min_element(paths_, {}, &Path::probe_at);
  next_revival_ = due->probe_at;
  if (now < next_revival_) return {};
  due->failed_probes = std::min<std::uint8_t>(due->failed_probes + 1, most_revival_doublings);
  due->probe_at = now + round_trip * (round_trips_before_revival << due->failed_probes);
  return static_cast<PathIndex>(due - paths_.begin());
}

void Paths::on_delivered(PathIndex path, bool clean) {
  Path& state = paths_[path];
  if (state.is_retired()) return;
  state.losses_in_a_row = 0;
  last_delivered_ = path;
  if (!clean) {
    state.turns_to_skip = std::max(state.turns_to_skip, skip_after_congestion);
    return;
  }
  if (clean_.size() == clean_paths_kept) clean_.pop_front();
  clean_.push_back(path);
}

bool Paths::on_lost(PathIndex path, Instant now, Duration round_trip) {
  Path& state = paths_[path];
  state.turns_to_skip = skip_after_loss;
  state.losses_in_a_row = std::min<std::uint8_t>(state.losses_in_a_row + 1, losses_to_retire);
  // When most paths lose, the fault is not in the paths.
  if (state.losses_in_a_row < losses_to_retire || state.is_retired() ||
      retired_ >= path_count / 2) {
    return false;
  }
  ++retired_;
  state.failed_probes = 0;
  state.probe_at = now + round_trip * round_trips_before_revival;
  next_revival_ = std::min(next_revival_, state.probe_at);
  return true;
}

void Paths::on_probe_answered(PathIndex path) {
  if (!paths_[path].is_retired()) return;
  --retired_;
  paths_[path] = {.used = true};
}

std::size_t Paths::used() const {
  return static_cast<std::size_t>(std::ranges::count_if(paths_, &Path::used));
}

}  // namespace spindrift::spray
