// Keeps an engine's devices in step with the kernel's links, addresses, routes and neighbours.
#pragma once

#include <filesystem>
#include <list>

#include "netlink/kernel_resolver.hpp"
#include "os/poller.hpp"

namespace spindrift::netlink {

class NetlinkMonitor : NonMovable {
 public:
  NetlinkMonitor(engine::Engine& engine, std::filesystem::path sysfs_root);

  /// Adds a device to the engine. Its sessions must be destroyed before this monitor.
  engine::Device& add_device(engine::DeviceConfig config, PortFacts facts,
                             std::span<net::DriverQueue* const> ports);
  /// Adds a tenant, which has a sysfs tree of its own and the addresses that its tenancy names.
  engine::Device& add_tenant(engine::DeviceConfig config, engine::Device& parent,
                             std::filesystem::path sysfs_root);
  /// Its sessions must have gone. Call follow_changes() afterwards, if it had addresses.
  void remove_tenant(engine::Device& tenant);
  /// Gives a port's own device the `rate` and `has_address` of these, from follow_changes() on.
  static void revise(const engine::Device& device, const PortFacts& facts);
  /// Brings links, sysfs trees and next hops into line with the tenants and ports as they now are.
  void follow_changes();

  /// The descriptor is readable when serve() has work.
  const os::Descriptor& descriptor() const { return poller_.descriptor(); }
  /// The control thread calls it. After a want of memory it reads everything again, a little later.
  void serve();
  /// Logs what stands in the way of each device, unless that has been logged already.
  void log_troubles();
  /// This is the last call in the child of a fork.
  void forsake() noexcept;

 private:
  const std::filesystem::path& sysfs_root_of(const engine::Device& device) const {
    return device.is_tenant() ? tenants_roots_.at(&device) : sysfs_root_;
  }
  KernelResolver& add_resolver(PortFacts facts, engine::DeviceConfig& config,
                               KernelResolver* parent);
  void log_troubles(const Topology& host);
  void on_event(std::uint64_t source);
  void catch_up();
  void read_notifications();
  void follow_interfaces(bool logs_tenants = true);
  void announce();

  engine::Engine& engine_;
  std::filesystem::path sysfs_root_;
  std::map<const engine::Device*, std::filesystem::path> tenants_roots_;
  Netlink notifications_;
  Netlink requests_;
  Diagnoser diagnoser_;
  os::Poller poller_;
  os::Poller::Watch news_;
  os::Poller::Watch questions_;
  os::Poller::Watch timer_;
  bool is_timing_ = false;
  bool is_behind_ = false;
  // This device's applications have yet to hear of its change.
  engine::Device* changed_ = nullptr;
  std::vector<ibv_event_type> events_;
  std::vector<std::string> logged_troubles_;
  std::list<KernelResolver> resolvers_;
};

/// Returns text such as "up, RoCE MTU 1024, 192.0.2.1".
std::string describe_link(const engine::Device& device);

}  // namespace spindrift::netlink
