#include "engine/engine.hpp"

#include <algorithm>

namespace spindrift::engine {
namespace {

static_assert(limits::cores == wire::max_cores);

Core::All create_cores(std::span<net::Clock* const> clocks, std::uint64_t seed,
                       const BufferLimits& limits) {
  Core::All cores;
  for (net::Clock* clock : clocks)
    cores.push_back(
        std::make_unique<Core>(static_cast<CoreIndex>(cores.size()), *clock, limits, seed++));
  return cores;
}

}  // namespace

Engine::Engine(std::span<net::Clock* const> clocks, std::uint64_t seed, const BufferLimits& limits,
               Messenger* messenger)
    : cores_(create_cores(clocks, seed, limits)),
      control_(cores_, messenger, seed + clocks.size()),
      cm_(control_.context()) {}

Device& Engine::add_device(DeviceConfig config, net::RouteResolver& resolver,
                           std::span<net::DriverQueue* const> queues) {
  net::PortQueues& port =
      ports_.emplace_back(config.link_state, config.send_burst, config.lateness);
  for (net::DriverQueue* queue : queues) {
    Core& core = *cores_.at(port.queues().size());
    core.ports.push_back(&port.add_queue(*queue, core.clock));
  }
  Device& added = *devices_.emplace_back(
      std::make_unique<Device>(std::move(config), resolver, cm_, control_, cores_, port, nullptr));
  added.join_cores();
  return added;
}

Device& Engine::add_tenant(DeviceConfig config, net::RouteResolver& resolver, Device& parent) {
  devices_.reserve(devices_.size() + 1);
  std::list<cm::Manager> manager;
  Device& added = *devices_.emplace_back(std::make_unique<Device>(
      std::move(config), resolver, manager.emplace_back(control_.context()), control_, cores_,
      parent.port(), &parent));
  tenants_cms_.splice(tenants_cms_.end(), manager);
  try {
    added.join_cores();
  } catch (...) {
    remove_tenant(added);
    throw;
  }
  return added;
}

void Engine::remove_tenant(Device& tenant) {
  for (const auto& device : devices_) {
    if (&device->port() == &tenant.port()) device->forget_short_cuts_to(tenant);
  }
  tenant.leave_cores();
  const cm::Manager* manager = &tenant.manager();
  devices_.erase(std::ranges::find(devices_, &tenant, &std::unique_ptr<Device>::get));
  tenants_cms_.remove_if([&](const cm::Manager& each) { return &each == manager; });
}

bool Engine::poll() {
  bool worked = false;
  for (const auto& core : cores_) worked |= core->poll();
  return worked;
}

bool Engine::has_lacked_memory() const {
  return std::ranges::any_of(cores_,
                             [](const auto& core) { return core->all_allocation_failures() > 0; });
}

Instant Engine::next_deadline() {
  Instant next = never;
  for (const auto& core : cores_) next = std::min(next, core->next_deadline());
  return next;
}

}  // namespace spindrift::engine
