#include "net/socket/socket_port.hpp"

#include <fmt/format.h>

#include "base/allocation.hpp"
#include "net/socket/listener.hpp"

namespace spindrift::net {
namespace {

std::size_t max_packets_for(const SocketPort::Plan& plan) {
  return dpdk::buffers_for(engine::BufferLimits::growing(), plan.cores, 0, 0, plan.tenants);
}

/// Budgets count a buffer by its room. The frames that a device holds outside them may all be runs.
std::size_t max_runs_for(const SocketPort::Plan& plan) {
  return max_packets_for(plan) * wire::buffer_room / wire::run_room +
         plan.cores * (1 + plan.tenants) * engine::DeviceSlice::max_frames;
}

}  // namespace

std::optional<BitRate> SocketPort::rate_of(const netlink::NetworkInterface& interface) {
  return interface.kind.empty() ? netlink::speed_of(netlink::name_of(interface.index))
                                : std::nullopt;
}

void SocketPort::listen_on(wire::Vlan vlan, std::uint32_t interface, auto&& on_core) {
  const ListenPlan plan{interface, plan_.udp_port, plan_.cores, has_raw_socket_};
  const auto add = [&](std::size_t core, os::Descriptor socket, Receiver::Kind kind) {
    on_core(core, [&] { cores_[core].receiver.add(std::move(socket), vlan, kind); });
  };
  try {
    for (const bool is_v4 : {true, false}) {
      std::size_t number = 0;
      for (os::Descriptor& socket : open_udp_listeners(plan, is_v4))
        add(number++ % cores_.size(), std::move(socket), Receiver::Kind::udp);
    }
    if (has_raw_socket_) add(0, open_raw_listener(plan), Receiver::Kind::raw);
  } catch (const std::system_error& error) {
    const std::string name = netlink::name_of(interface);
    if (error.code() != std::errc::address_in_use)
      throw std::runtime_error(fmt::format("{}: {}", name, error.what()));
    throw std::runtime_error(fmt::format(
        "UDP port {0} is taken on {1}, by Soft-RoCE or another program (see `rdma link` and `ss "
        "-ulpn sport = {0}`); stop that, use the driver af_packet, or set `udp_port` on every host",
        plan_.udp_port, name));
  }
}

SocketPort::SocketPort(Plan plan)
    : plan_(std::move(plan)),
      has_raw_socket_(may_open_raw_listener()),
      pool_(max_packets_for(plan_), max_runs_for(plan_)),
      interfaces_{{wire::Vlan::none, plan_.interface.index}} {
  while (cores_.size() < plan_.cores) cores_.emplace_back(*this).sender.follow(interfaces_);
  listen_on(wire::Vlan::none, plan_.interface.index,
            [](std::size_t /*core*/, FunctionRef step) { step(); });
}

void SocketPort::follow(const netlink::VlanInterfaces& interfaces, engine::ControlPlane& control) {
  const auto is_in = [](const netlink::VlanInterfaces& all, const auto& entry) {
    return std::ranges::find(all, entry) != all.end();
  };
  const auto on_core = [&](std::size_t core, FunctionRef step) {
    control.call(static_cast<wire::CoreIndex>(core), step);
  };
  const auto on_each_core = [&](auto&& step) {
    for (std::size_t core = 0; core < cores_.size(); ++core)
      on_core(core, [&] { step(cores_[core]); });
  };
  on_each_core([&](Queue& queue) {
    queue.sender.follow(interfaces);
    for (const auto& old : interfaces_) {
      if (!is_in(interfaces, old)) queue.receiver.remove(old.first);
    }
  });
  for (const auto& entry : interfaces) {
    if (is_in(interfaces_, entry)) continue;
    // An earlier call may have run out of memory halfway.
    on_each_core([&](Queue& queue) { queue.receiver.remove(entry.first); });
    try {
      listen_on(entry.first, entry.second, on_core);
    } catch (const std::runtime_error& error) {
      plan_.notify(error.what());  // The other VLANs go on.
    }
  }
  interfaces_ = netlink::VlanInterfaces{interfaces};
}

void SocketPort::forsake() noexcept {
  for (Queue& core : cores_) core.receiver.forsake();
}

void SocketPort::explain_drop(const wire::IpAddress& source) {
  if (has_raw_socket_ || has_explained_drop_.exchange(true)) return;
  has_explained_drop_ = try_allocating([&] {
    plan_.notify(fmt::format("packets from {} fail their ICRC. {}", source.to_string(),
                             foreign_stack_advice));
  });
}

std::vector<DriverQueue*> SocketPort::driver_queues() { return dpdk::pointers_to(cores_); }

std::optional<BitRate> SocketPort::rate() const { return rate_of(plan_.interface); }

netlink::PauseReader SocketPort::pause_reader() const {
  return netlink::pause_reader_of(netlink::name_of(plan_.interface.index));
}

std::vector<int> SocketPort::descriptors(wire::CoreIndex core) const {
  return {cores_[core].receiver.descriptor().get()};
}

Instant SocketPort::before_sleep(wire::CoreIndex core, Instant /*now*/) {
  cores_[core].receiver.before_sleep();
  return never;
}

}  // namespace spindrift::net
