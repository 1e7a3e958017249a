#include "engine/shared_port.hpp"

#include "engine/device.hpp"

namespace spindrift::engine {
namespace {

/// A guess must not become a limit. The shares then hold only when the port itself is full.
BitRate pace_of(const net::LinkState& link) {
  return link.is_rate_assumed ? BitRate::gigabits(1000) : link.rate;
}

}  // namespace

SharedPort::SharedPort(Device& owner)
    : shares_(pace_of(owner.link_state()), owner.config().lateness) {
  for (const auto& slice : owner.slices()) {
    schedulers_.emplace_back(shares_, slice->core().index);
    slice->core().shared_ports.push_back(this);
  }
  add(owner);
}

void SharedPort::add(Device& device) {
  const Tenancy tenancy = device.config().tenancy.value_or(Tenancy{});
  devices_.push_back(&device);
  shares_.add(device.config().weight, tenancy.rate_limit);
  for (const wire::IpAddress& address : tenancy.addresses) tenants_[address] = &device;
  for (const auto& slice : device.slices()) {
    schedulers_[slice->core().index].add(slice->share_port(*this));
  }
}

void SharedPort::follow(const net::LinkState& link) { shares_.set_rate(pace_of(link)); }

void SharedPort::on_arrival(CoreIndex core, wire::Packet frame) {
  Device* addressee = devices_.front();
  if (const auto flow = wire::flow_of(frame.bytes()); flow && flow->ends.peer.is_multicast()) {
    for (Device* tenant : std::span{devices_}.subspan(1)) {
      if (!tenant->slices()[core]->groups().members(flow->ends.peer).empty())
        tenant->slices()[core]->on_arrival(frame);
    }
  } else if (const auto found = flow ? tenants_.find(flow->ends.peer) : tenants_.end();
             found != tenants_.end()) {
    addressee = found->second;
  }
  addressee->slices()[core]->on_arrival(std::move(frame));
}

bool SharedPort::pull(Core& core) {
  const auto is_full = [&](const Device* each) {
    return each->slices()[core.index]->is_port_full();
  };
  if (std::ranges::any_of(devices_, is_full)) return false;
  const sched::Allowance burst = owner().config().send_burst;
  sched::Allowance allowance = burst;
  schedulers_[core.index].serve(allowance, Instant{core.clock.timestamp()}, core.now);
  return allowance.packets != burst.packets;
}

std::optional<Duration> SharedPort::wait(Core& core) const {
  return schedulers_[core.index].wait(Instant{core.clock.timestamp()});
}

}  // namespace spindrift::engine
