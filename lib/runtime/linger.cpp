#include "runtime/linger.hpp"

#include <algorithm>

namespace spindrift::runtime {
namespace {

Duration max_round_trip_of(const engine::Engine& engine) {
  Duration longest{};
  for (const auto& device : engine.devices()) {
    for (const auto& slice : device->slices()) {
      for (const spray::ChannelStatus& channel : device->list_channels(slice->core().index))
        longest = std::max(longest, channel.round_trip);
    }
  }
  return longest;
}

bool has_unsent_for_want_of_keys(engine::DeviceSlice* slice) {
  return slice->associations() != nullptr && slice->associations()->has_waiting();
}

}  // namespace

Linger::Linger(CoreRuntime& runtime, Duration more)
    : runtime_(runtime),
      limit_(min_time + std::min<Duration>(8 * max_round_trip_of(runtime.engine()), 2s) + more) {}

bool Linger::is_drained(const std::function<bool()>& is_port_empty) const {
  bool is_drained = true;
  for (const auto& core : runtime_.engine().cores()) {
    is_drained &= runtime_.engine().control().call(core->index, [&] {
      return !runtime_.loop(core->index).burst() && core->spray.retained.used == 0 &&
             std::ranges::none_of(core->devices, has_unsent_for_want_of_keys) && is_port_empty();
    });
  }
  return is_drained;
}

}  // namespace spindrift::runtime
