#include "engine/engine.hpp"

#include <algorithm>

namespace spindrift::engine {
namespace {

static_assert(limits::cores == wire::most_cores);

cm::Context start_cores(Core::All& cores, std::span<Clock* const> clocks, std::uint64_t seed,
                        const BufferLimits& limits) {
  for (Clock* clock : clocks) {
    cores.push_back(std::make_unique<Core>(cores, *clock, limits, seed++));
  }
  Core& first = *cores.front();
  return {first.now, first.timers, first.random};
}

}  // namespace

Engine::Engine(std::span<Clock* const> clocks, std::uint64_t seed, const BufferLimits& limits)
    : cm_(start_cores(cores_, clocks, seed, limits)) {}

Device& Engine::add_device(DeviceConfig config, Network& network, std::span<Port* const> ports) {
  return *devices_.emplace_back(
      std::make_unique<Device>(std::move(config), network, cm_, cores_, ports));
}

bool Engine::poll() {
  bool worked = false;
  for (const auto& core : cores_) worked |= core->poll();
  return worked;
}

Instant Engine::next_deadline() {
  Instant next = never;
  for (const auto& core : cores_) next = std::min(next, core->next_deadline());
  return next;
}

}  // namespace spindrift::engine
