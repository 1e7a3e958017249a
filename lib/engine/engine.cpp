#include "engine/engine.hpp"

#include <algorithm>

namespace spindrift::engine {
namespace {

/// How soon to look again at a full port, an empty pool or an unfinished copy.
constexpr Duration retry_interval = 20us;

}  // namespace

Device& Engine::add_device(DeviceConfig config, Port& port) {
  return *devices_.emplace_back(std::make_unique<Device>(core_, std::move(config), port));
}

bool Engine::for_sessions(auto&& step) {
  bool any = false;
  for (Session* session = sessions_.front(); session != nullptr;
       session = sessions_.after(*session)) {
    any |= step(*session);
  }
  return any;
}

bool Engine::for_devices(bool (Device::*step)()) {
  bool any = false;
  for (const auto& device : devices_) any |= (*device.*step)();
  return any;
}

bool Engine::poll() {
  read_clock();
  // Frames come before timers, so that an answer which has arrived is never taken to be late.
  bool worked = for_sessions([](Session& session) { return session.answer_doorbell(); });
  worked |= for_devices(&Device::receive);
  worked |= core_.timers.fire(core_.now);
  worked |= settle();
  worked |= for_devices(&Device::pull);
  const bool copied = for_sessions([](Session& session) { return session.run_copies(); });
  if (core_.xrc_copies.run() || copied) {
    worked = true;
    read_clock();
    settle();
  }
  worked |= for_devices(&Device::end_burst);
  publish();
  return worked;
}

bool Engine::settle() {
  const bool any = !core_.unsettled.empty();
  while (QueuePair* queue_pair = core_.unsettled.pop_front()) queue_pair->settle();
  return any;
}

void Engine::publish() {
  while (CompletionQueue* completions = core_.unpublished.pop_front()) completions->publish();
}

Instant Engine::next_deadline() {
  const bool held_up = for_sessions([](Session& session) { return session.has_copies(); }) ||
                       !core_.xrc_copies.is_idle() ||
                       std::ranges::any_of(devices_, &Device::is_held_up);
  return std::min(core_.timers.next_deadline(), held_up ? core_.now + retry_interval : never);
}

bool Engine::fall_asleep() {
  return !for_sessions([](Session& session) { return !session.doorbell().fall_asleep(); });
}

void Engine::wake_up() {
  for_sessions([](Session& session) {
    session.doorbell().wake_up();
    return false;
  });
}

}  // namespace spindrift::engine
