#include "net/socket/socket_port.hpp"

#include <fmt/format.h>

#include "base/allocation.hpp"
#include "net/socket/listener.hpp"

namespace spindrift::net {
namespace {

// Where the host allows only small buffers, a core makes up for that with more sockets. The process
// may be an application, so only the first few addresses get many.
constexpr std::size_t max_main_addresses = 4;
constexpr std::uint16_t sockets_for_main_address = 16;
constexpr std::uint16_t sockets_for_other_address = 2;

constexpr std::size_t max_tenants = dpdk::room_for_tenants(true);

std::size_t max_packets_for(const SocketPort::Plan& plan) {
  return dpdk::buffers_for(engine::BufferLimits::growing(), plan.cores, 0, 0, max_tenants);
}

/// Budgets count a buffer by its room. The frames that a device holds outside them may all be runs.
std::size_t max_runs_for(const SocketPort::Plan& plan) {
  return max_packets_for(plan) * wire::buffer_room / wire::run_room +
         plan.cores * (1 + max_tenants) * engine::DeviceSlice::max_frames;
}

}  // namespace

std::optional<BitRate> SocketPort::rate_of(const netlink::NetworkInterface& interface) {
  return interface.kind.empty() ? netlink::speed_of(netlink::name_of(interface.index))
                                : std::nullopt;
}

SocketPort::SocketPort(Plan plan)
    : plan_(std::move(plan)),
      has_raw_socket_(may_open_raw_listener()),
      pool_(max_packets_for(plan_), max_runs_for(plan_)) {
  while (cores_.size() < plan_.cores) cores_.emplace_back(*this);
}

std::map<Inlet, std::uint16_t> SocketPort::inlets_of(const netlink::Attachment& attachment) {
  // VLANs keep tenants apart, so there a packet must arrive on the interface of its address.
  const bool is_strict =
      attachment.has_tenants && std::ranges::any_of(attachment.addresses, [](const auto& each) {
        return each.address.vlan != wire::Vlan::none;
      });
  std::map<Inlet, std::uint16_t> inlets;
  for (const netlink::ServedAddress& each : attachment.addresses) {
    const bool is_main = inlets.size() < max_main_addresses && !each.address.ip.is_link_local();
    inlets[{each.address, is_strict ? each.exit : each.scope}] =
        is_main ? sockets_for_main_address : sockets_for_other_address;
  }
  for (const wire::IpAddress& group : attachment.groups) {
    for (const auto& [interface, vlan] : attachment.links_for(group))
      inlets[{{group, vlan}, interface}] = 1;
  }
  return inlets;
}

void SocketPort::listen_on(const Inlet& inlet, std::uint16_t max_sockets,
                           engine::ControlPlane& control) {
  // Every socket would get a copy of a group's packets, so the first core takes them for all.
  const std::uint16_t cores = inlet.address.ip.is_multicast() ? std::uint16_t{1} : plan_.cores;
  const ListenPlan plan{inlet, plan_.udp_port, cores, max_sockets, has_raw_socket_};
  const auto add = [&](std::size_t core, os::Descriptor socket, Receiver::Kind kind) {
    control.call(static_cast<wire::CoreIndex>(core),
                 [&] { cores_[core].receiver.add(std::move(socket), inlet, kind); });
  };
  try {
    std::size_t number = 0;
    for (os::Descriptor& socket : open_udp_listeners(plan))
      add(number++ % cores, std::move(socket), Receiver::Kind::udp);
    if (has_raw_socket_ && inlet.address.ip.is_v4())
      add(0, open_raw_listener(plan), Receiver::Kind::raw);
    inlets_.insert(inlet);
  } catch (...) {
    stop_listening(inlet, control);
    throw;
  }
}

void SocketPort::stop_listening(const Inlet& inlet, engine::ControlPlane& control) {
  for (std::size_t core = 0; core < cores_.size(); ++core)
    control.call(static_cast<wire::CoreIndex>(core), [&] { cores_[core].receiver.remove(inlet); });
}

Trouble SocketPort::trouble_of(const std::system_error& error, const Inlet& inlet) const {
  const std::string address = inlet.address.ip.to_string();
  if (error.code() != std::errc::address_in_use) {
    return {fmt::format("{} on {}: {}", address, plan_.interface.name, error.what()),
            "see `ulimit -n` and the host's free memory"};
  }
  return {fmt::format("UDP port {0} is taken on {1}, by Soft-RoCE or another program (for {2}: see "
                      "`rdma link` and `ss -ulpn sport = {0}`)",
                      plan_.udp_port, plan_.interface.name, address),
          "stop that, use the driver af_packet, or set `udp_port` on every host"};
}

std::optional<Trouble> SocketPort::follow(const netlink::Attachment& attachment,
                                          engine::ControlPlane& control) {
  if (attachment.interface != 0) plan_.interface.index = attachment.interface;
  for (std::size_t core = 0; core < cores_.size(); ++core) {
    Sender::Exits exits;
    for (const netlink::ServedAddress& each : attachment.addresses) exits[each.address] = each.exit;
    control.call(static_cast<wire::CoreIndex>(core),
                 [&] { cores_[core].sender.swap_exits(exits); });
  }
  const std::map<Inlet, std::uint16_t> wanted = inlets_of(attachment);
  std::erase_if(inlets_, [&](const Inlet& inlet) {
    if (wanted.contains(inlet)) return false;
    stop_listening(inlet, control);
    return true;
  });
  troubles_.clear();
  for (const auto& [inlet, max_sockets] : wanted) {
    try {
      if (!inlets_.contains(inlet)) listen_on(inlet, max_sockets, control);
    } catch (const std::system_error& error) {
      troubles_.emplace(inlet.address.ip, trouble_of(error, inlet));  // The other addresses go on.
    }
  }
  return troubles_.empty() ? std::nullopt : std::optional{troubles_.begin()->second};
}

std::optional<Trouble> SocketPort::trouble_with(const wire::IpAddress& address) const {
  const auto found = troubles_.find(address);
  return found != troubles_.end() ? std::optional{found->second} : std::nullopt;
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
