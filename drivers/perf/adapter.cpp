#include "perf/adapter.hpp"

#include "net/dpdk/port.hpp"
#include "node/lab.hpp"
#include "os/entropy.hpp"

namespace spindrift::perf {
namespace {

engine::DeviceConfig device_for(const Plan& plan, std::uint32_t index) {
  engine::DeviceConfig config = node::lab_device(plan.settings.lab, 0);
  const wire::IpAddress address = target_address(plan.backend.address, index);
  net::LinkState& backend = config.link_state;
  backend.mac = plan.backend.mac;
  backend.addresses.front().address = {address};
  backend.frame_limit =
      static_cast<std::uint16_t>(transport::mtu_bytes(backend.mtu) + wire::max_ip_overhead);
  backend.rate = plan.backend.rate.value_or(backend.rate);
  if (!plan.settings.copies_by_system_call) config.send_burst = engine::burst_for_direct_copies;
  if (index > 0) config.tenancy = engine::Tenancy{{address}};
  return config;
}

}  // namespace

Adapter::Adapter(const Plan& plan, std::span<net::Clock* const> clocks, std::uint32_t devices)
    : plan_(plan),
      engine_(clocks, os::random_bits(), dpdk::buffer_limits(plan.backend.has_growing_pool)) {
  for (const auto& core : engine_.cores()) core->random.set_entropy(os::random_bits);
  engine::Device& first = engine_.add_device(device_for(plan, 0), *this, plan.backend.ports);
  for (std::uint32_t index = 1; index < devices; ++index)
    engine_.add_tenant(device_for(plan, index), *this, first);
}

void Adapter::count(CoreIndex core, Tally& tally) const {
  tally.packets = tally.resends = tally.line_bytes = 0;
  for (const auto& device : engine_.devices()) {
    engine::DeviceSlice& slice = *device->slices()[core];
    const net::PortCounters& port = slice.port_counters();
    const transport::Counters& transport = slice.transport_counters();
    tally.packets += transport.rc_sent - transport.rc_resent + transport.srd_sent;
    tally.resends += transport.rc_resent + slice.endpoint().counters().resent;
    tally.line_bytes += port.rx_bytes + port.rx_packets * wire::ethernet_framing;
  }
}

}  // namespace spindrift::perf
