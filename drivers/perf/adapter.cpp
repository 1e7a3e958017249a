#include "perf/adapter.hpp"

#include "net/dpdk/port.hpp"
#include "node/lab.hpp"

namespace spindrift::perf {
namespace {

engine::DeviceConfig device_for(const Plan& plan, std::uint32_t index) {
  engine::DeviceConfig config = node::lab_device(plan.settings.lab, 0);
  node::use_key_file(config, plan.port.key_file);
  const wire::IpAddress address = target_address(plan.port.address, index);
  net::LinkState& link = config.link_state;
  link.mac = plan.port.mac;
  link.addresses.front().address = {address};
  link.frame_limit = static_cast<std::uint16_t>(transport::mtu_bytes(link.mtu) +
                                                wire::max_ip_overhead + config.sealing_overhead());
  link.rate = plan.port.rate.value_or(link.rate);
  if (!plan.settings.copies_by_system_call) config.send_burst = engine::burst_for_direct_copies;
  if (index > 0) config.tenancy = engine::Tenancy{{address}};
  return config;
}

}  // namespace

node::Backend::Shape Adapter::shape() const {
  return {plan_.port.ports.size(), dpdk::buffer_limits(plan_.port.has_growing_pool),
          plan_.port.cpus.empty() ? runtime::Idle::spin_and_yield : runtime::Idle::spin};
}

void Adapter::add_devices(runtime::CoreRuntime& runtime) {
  if (plan_.settings.mode == Mode::raw) return;
  engine::Engine& engine = runtime.engine();
  engine::Device& first = engine.add_device(device_for(plan_, 0), *this, plan_.port.ports);
  if (plan_.settings.mode != Mode::storage || plan_.side != Side::server) return;
  for (std::uint32_t index = 1; index < plan_.settings.targets(); ++index)
    engine.add_tenant(device_for(plan_, index), *this, first);
}

std::vector<unsigned> Adapter::cpus_for(std::size_t core) const {
  return plan_.port.cpus.empty() ? std::vector<unsigned>{} : std::vector{plan_.port.cpus[core]};
}

}  // namespace spindrift::perf
