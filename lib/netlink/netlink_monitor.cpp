#include "netlink/netlink_monitor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/allocation.hpp"
#include "monitor/sysfs_tree.hpp"
#include "netlink/host_troubles.hpp"
#include "netlink/roce_adapters.hpp"
#include "os/alarm.hpp"
#include "os/log.hpp"
#include "transport/attributes.hpp"

namespace spindrift::netlink {
namespace {

using Trigger = os::Poller::Trigger;

constexpr Duration catch_up_delay = 20ms;

enum Source : std::uint8_t { news, questions, timer };

constexpr unsigned subjects = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
                              RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE | RTMGRP_IPV4_RULE;

std::vector<wire::IpAddress> addresses_of(const Attachment& attachment) {
  std::vector<wire::IpAddress> addresses;
  addresses.reserve(attachment.addresses.size());
  for (const ServedAddress& each : attachment.addresses) addresses.push_back(each.address.ip);
  return addresses;
}

KernelResolver& resolver_of(const engine::Device& device) {
  return static_cast<KernelResolver&>(device.resolver());
}

PortFacts tenants_facts(const engine::Device& parent, const engine::DeviceConfig& tenant) {
  PortFacts facts = resolver_of(parent).facts();
  facts.has_address = [own = tenant.tenancy.value().addresses](const wire::IpAddress& address) {
    return std::ranges::count(own, address) > 0;
  };
  return facts;
}

std::vector<net::Trouble> troubles_of(const KernelResolver& resolver, const Topology& host,
                                      const std::vector<wire::IpAddress>& served) {
  const engine::DeviceConfig& config = resolver.device().config();
  const net::LinkState& link = resolver.device().link_state();
  std::vector<net::Trouble> found;
  const auto add = [&](const std::optional<net::Trouble>& trouble) {
    if (trouble) found.push_back(*trouble);
  };
  add(link.trouble);
  const NetworkInterface* interface = host.find(resolver.attachment().interface);
  if (interface == nullptr) return found;
  const bool is_socket = resolver.facts().kernel_routes;
  const PortOnHost port{host, *interface, addresses_of(resolver.attachment()), !is_socket,
                        !config.dpdk_port.empty()};
  add(link.is_up ? why_no_address(port) : why_down(port, config.sealing_overhead()));
  std::ranges::for_each(hazards_of(port, served), add);
  if (config.udp_port == wire::roce_port)
    std::ranges::for_each(adapters_keeping_roce_port(host, interface, config.dpdk_port, is_socket),
                          add);
  return found;
}

}  // namespace

std::string describe_link(const engine::Device& device) {
  std::vector<std::string> addresses;
  for (const auto& [ip, vlan] : device.addresses()) {
    addresses.push_back(ip.to_string());
    if (vlan != wire::Vlan::none)
      addresses.back() += fmt::format(" on VLAN {}", static_cast<int>(vlan));
  }
  if (addresses.empty()) addresses.emplace_back("no address");
  const std::vector<wire::KeyId> keys = device.keys().exchange().key_ids();
  return fmt::format("{}{}, RoCE MTU {}, {}", device.link_state().is_up ? "up" : "down",
                     keys.empty() ? "" : ", key " + to_string(keys.front()),
                     transport::mtu_bytes(device.mtu()), fmt::join(addresses, ", "));
}

NetlinkMonitor::NetlinkMonitor(engine::Engine& engine, std::filesystem::path sysfs_root)
    : engine_(engine),
      sysfs_root_(std::move(sysfs_root)),
      notifications_(subjects),
      news_(poller_, os::duplicate(notifications_.descriptor()), news),
      questions_(poller_, os::create_alarm(), questions, Trigger::edge),
      timer_(poller_, os::create_timer(), timer, Trigger::edge) {}

KernelResolver& NetlinkMonitor::add_resolver(PortFacts facts, engine::DeviceConfig& config,
                                             KernelResolver* parent) {
  facts.sealing_overhead = config.sealing_overhead();
  KernelResolver& resolver = resolvers_.emplace_back(
      KernelResolver::Services{engine_, requests_, diagnoser_, questions_.descriptor()},
      std::move(facts), parent);
  const std::vector<NetworkInterface> all = read_interfaces(requests_);
  config.link_state = resolver.follow(Topology{all});
  return resolver;
}

engine::Device& NetlinkMonitor::add_device(engine::DeviceConfig config, PortFacts facts,
                                           std::span<net::DriverQueue* const> ports) {
  KernelResolver& resolver = add_resolver(std::move(facts), config, nullptr);
  resolver.attach(engine_.add_device(std::move(config), resolver, ports));
  return resolver.device();
}

engine::Device& NetlinkMonitor::add_tenant(engine::DeviceConfig config, engine::Device& parent,
                                           std::filesystem::path sysfs_root) {
  const std::size_t before = resolvers_.size();
  engine::Device* tenant = nullptr;
  try {
    KernelResolver& resolver =
        add_resolver(tenants_facts(parent, config), config, &resolver_of(parent));
    tenant = &engine_.add_tenant(std::move(config), resolver, parent);
    resolver.attach(*tenant);
    tenants_roots_[tenant] = std::move(sysfs_root);
    return *tenant;
  } catch (...) {
    if (tenant != nullptr) engine_.remove_tenant(*tenant);
    if (resolvers_.size() > before) resolvers_.pop_back();
    throw;
  }
}

void NetlinkMonitor::remove_tenant(engine::Device& tenant) {
  KernelResolver& resolver = resolver_of(tenant);
  if (changed_ == &tenant) changed_ = nullptr;
  tenants_roots_.erase(&tenant);
  engine_.remove_tenant(tenant);
  resolver.withdraw_posts();
  resolvers_.remove_if([&](const KernelResolver& each) { return &each == &resolver; });
}

void NetlinkMonitor::revise(const engine::Device& device, const PortFacts& facts) {
  resolver_of(device).revise(facts);
}

void NetlinkMonitor::follow_changes() {
  for (KernelResolver& resolver : resolvers_) {
    const engine::Device& device = resolver.device();
    if (device.is_tenant()) resolver.revise(tenants_facts(device.parent(), device.config()));
  }
  follow_interfaces(false);
  for (KernelResolver& resolver : resolvers_) resolver.on_routes_changed();
}

void NetlinkMonitor::serve() {
  std::uint64_t& failures = engine_.control().context().allocation_failures;
  for (const epoll_event& event : poller_.wait(Duration{})) {
    const std::uint64_t source = event.data.u64;
    if (try_allocating(failures, [&] { on_event(source); })) continue;
    // The rest of the news would keep the thread awake, and catching up makes up for it.
    if (source == news) notifications_.read_notifications([](const nlmsghdr& /*any*/) {});
    // Further failures must not put off a timer that is running.
    if (std::exchange(is_behind_, true) && is_timing_) continue;
    os::set_timer(timer_.descriptor(), catch_up_delay);
    is_timing_ = true;
  }
  if (!is_timing_ && (std::ranges::any_of(resolvers_, &KernelResolver::has_peers) ||
                      std::ranges::any_of(resolvers_, &KernelResolver::awaits_others))) {
    os::set_timer(timer_.descriptor(), 1s);
    is_timing_ = true;
  }
}

void NetlinkMonitor::on_event(std::uint64_t source) {
  if (source == news) read_notifications();
  if (source == timer) {
    is_timing_ = false;
    if (is_behind_) return catch_up();
    if (std::ranges::any_of(resolvers_, &KernelResolver::awaits_others)) follow_interfaces();
  }
  for (KernelResolver& resolver : resolvers_) {
    if (source == questions) resolver.answer_questions();
    if (source == timer && resolver.has_peers()) resolver.review();
  }
}

void NetlinkMonitor::catch_up() {
  follow_interfaces();
  for (KernelResolver& resolver : resolvers_) {
    resolver.on_routes_changed();
    resolver.answer_questions();
  }
  is_behind_ = false;
}

void NetlinkMonitor::read_notifications() {
  bool interfaces_changed = false;
  bool routes_changed = false;
  const bool is_complete = notifications_.read_notifications([&](const nlmsghdr& message) {
    const std::uint16_t type = message.nlmsg_type;
    if (type == RTM_NEWNEIGH || type == RTM_DELNEIGH) {
      for (KernelResolver& resolver : resolvers_)
        resolver.on_neighbour(NeighbourEntry::of(message));
    } else {
      routes_changed = true;  // Routes that vanish with a link or an address are not announced.
      interfaces_changed |= type < RTM_NEWROUTE;
    }
    // A bridge says the same of a port that leaves it, but in its own family.
    if (type == RTM_DELLINK && header_of<ifinfomsg>(message).ifi_family == AF_UNSPEC) {
      for (KernelResolver& resolver : resolvers_)
        resolver.on_departure(header_of<ifinfomsg>(message).ifi_index);
    }
  });
  if (interfaces_changed || !is_complete) follow_interfaces();
  if (routes_changed || !is_complete) {
    for (KernelResolver& resolver : resolvers_) resolver.on_routes_changed();
  }
}

void NetlinkMonitor::announce() {
  if (changed_ == nullptr) return;
  // The files change first, because an application reads them when it gets the event.
  try {
    monitor::update_sysfs_port(sysfs_root_of(*changed_), *changed_);
  } catch (const std::system_error& error) {
    os::log(fmt::format("{}: applications will see old addresses: {}", changed_->config().name,
                        error.what()));
  }
  for (const ibv_event_type event : events_) changed_->raise(event);
  changed_ = nullptr;
}

void NetlinkMonitor::follow_interfaces(bool logs_tenants) {
  announce();
  const std::vector<NetworkInterface> all = read_interfaces(requests_);
  for (KernelResolver& resolver : resolvers_) {
    engine::Device& device = resolver.device();
    net::LinkState link = resolver.follow(Topology{all});
    if (link == device.link_state()) continue;

    const std::string before = describe_link(device);
    events_ = device.update(std::move(link));
    changed_ = &device;
    announce();
    const std::string after = describe_link(device);
    if (after != before && (logs_tenants || !device.is_tenant()))
      os::log(fmt::format("{}: {}", device.config().name, after));
  }
  log_troubles(Topology{all});
}

void NetlinkMonitor::log_troubles() {
  const std::vector<NetworkInterface> all = read_interfaces(requests_);
  log_troubles(Topology{all});
}

void NetlinkMonitor::log_troubles(const Topology& host) {
  std::vector<wire::IpAddress> served;
  for (const KernelResolver& resolver : resolvers_)
    std::ranges::copy(addresses_of(resolver.attachment()), std::back_inserter(served));
  std::vector<std::string> lines;
  for (const KernelResolver& resolver : resolvers_) {
    if (resolver.device().is_tenant()) continue;
    for (const net::Trouble& trouble : troubles_of(resolver, host, served))
      lines.push_back(resolver.device().config().name + ": " + trouble.to_string());
  }
  for (const std::string& line : lines) {
    if (std::ranges::count(logged_troubles_, line) == 0) os::log(line);
  }
  logged_troubles_ = std::move(lines);
}

void NetlinkMonitor::forsake() noexcept {
  for (KernelResolver& resolver : resolvers_) resolver.forsake();
}

}  // namespace spindrift::netlink
