// How a running backend takes a new configuration: all of it, or none.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "node/config/config_change.hpp"
#include "node/interface_backend.hpp"
#include "node/service.hpp"
#include "node/tap_change.hpp"

namespace spindrift::node {
namespace {

std::set<wire::IpAddress> addresses_in_use(const engine::Device& device,
                                           const control::Server& server) {
  std::set<wire::IpAddress> used;
  for (const control::Client* client : server.clients()) {
    if (&client->session().device() != &device) continue;
    for (const engine::QueuePairStatus& qp : client->session().list_qps()) {
      if (qp.peer && qp.state != IBV_QPS_ERR) used.insert(qp.peer->source);
    }
  }
  return used;
}

bool is_shortage(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return true;
  const auto* call = dynamic_cast<const std::system_error*>(&error);
  return call != nullptr &&
         std::ranges::count(std::array{EMFILE, ENFILE, ENOMEM, ENOSPC}, call->code().value()) > 0;
}

}  // namespace

/// It undoes whatever has not been committed.
class InterfaceBackend::Change : NonMovable {
 public:
  Change(InterfaceBackend& backend, Config next)
      : backend_(backend), next_(std::move(next)), tenants_(backend.tenants_) {}

  /// Does all that can fail for a reason in the configuration.
  void prepare() {
    const Config& running = backend_.config_;
    check_keys(next_);
    require_no_restart(running, next_);
    check_tenants_addresses(next_);
    for (std::size_t port = 0; port < next_.devices.size(); ++port) {
      for (const TenantSettings* tenant : next_.tenants_on(next_.devices[port]))
        check_addresses_are_free(port, *tenant);
      divide_buffers(port);
      keys_.emplace_back(*backend_.devices_[port], next_.devices[port].key_file);
      taps_.emplace_back(running.devices[port], next_.devices[port]);
    }
    tenants_.prepare(next_);
    for (TapChange& tap : taps_) tap.prepare();
  }

  Report commit() {
    Report report;
    if (next_.has_tenant_with_key()) hide_memory();
    for (std::size_t port = 0; port < next_.devices.size(); ++port) commit_port(port, report);
    tenants_.commit(report);
    std::ranges::move(notes_, std::back_inserter(report));
    backend_.config_ = next_;
    return report;
  }

 private:
  void check_addresses_are_free(std::size_t port, const TenantSettings& tenant) const {
    const engine::Device& device = *backend_.devices_[port];
    const auto lists = [](const DeviceSettings& settings, const wire::IpAddress& address) {
      return std::ranges::count(settings.addresses, address, &netlink::Prefix::address) > 0;
    };
    for (const wire::IpAddress& address : tenant.tenancy.addresses) {
      if (lists(backend_.config_.devices[port], address) && !lists(next_.devices[port], address)) {
        tenant.origins.refuse(
            "addresses",
            fmt::format("{} does not have {}", next_.devices[port].interface, address.to_string()),
            "it also among the device's `addresses`");
      }
      if (std::ranges::count(device.addresses(), address, &wire::LocalAddress::ip) == 0) continue;
      if (const auto trouble = backend_.ports_[port]->trouble_with(address))
        throw config::UsageError{tenant.origins.of("addresses") + ": " + trouble->to_string()};
      if (addresses_in_use(device, *backend_.server_).contains(address)) {
        tenant.origins.refuse("addresses",
                              fmt::format("{} is in use by programs on {}", address.to_string(),
                                          device.config().name),
                              "another address, or those programs to end first");
      }
    }
  }

  /// A pool that cannot grow was made for the tenants at the start. More get smaller parts of it,
  /// so that none can use up another's buffers.
  void divide_buffers(std::size_t port) {
    const DeviceSettings& settings = next_.devices[port];
    const std::size_t room = backend_.room_for_tenants_[port];
    const std::size_t count = next_.tenants_on(settings).size();
    if (count <= room) return;
    for (TenantSettings& tenant : next_.tenants) {
      if (tenant.device == settings.device.name)
        tenant.tenancy.buffers = engine::Tenancy::usual_buffers * room / count;
    }
    if (count == backend_.config_.tenants_on(settings).size()) return;
    notes_.push_back(fmt::format(
        "until a restart, the {} tenants on {} divide the buffers that were set aside for {}",
        count, settings.device.name, room));
  }

  void commit_port(std::size_t port, Report& report) {
    const DeviceSettings& settings = next_.devices[port];
    engine::Device& device = *backend_.devices_[port];
    taps_[port].commit();
    device.set_weight(settings.device.weight);
    netlink::NetlinkMonitor::revise(device, own_facts(next_, settings, *backend_.ports_[port]));
    if (const auto keys = changed_keys(backend_.config_.devices[port], settings); !keys.empty())
      report.push_back(fmt::format("changed {}: {}", settings.device.name, fmt::join(keys, ", ")));
    if (auto line = keys_[port].commit(backend_.reported_keys_[port]))
      report.push_back(std::move(*line));
  }

  InterfaceBackend& backend_;
  Config next_;
  std::deque<KeyChange> keys_;  // by port
  std::deque<TapChange> taps_;  // by port
  Tenants::Change tenants_;
  Report notes_;
};

Report InterfaceBackend::reload(Config next) {
  // The operator may just have given the interface an address.
  netlink_monitor_.value().serve();
  Change change{*this, std::move(next)};
  try {
    // Both a commit and an undoing open files, and must not find that no descriptor is left.
    std::array<os::Descriptor, 16> set_aside;
    for (os::Descriptor& each : set_aside)
      each = os::duplicate(netlink_monitor_->descriptor().get());
    change.prepare();
  } catch (const std::exception& error) {
    if (!is_shortage(error)) throw config::UsageError{error.what()};
    throw std::runtime_error(fmt::format("nothing has changed: {}", error.what()));
  }
  try {
    return change.commit();
  } catch (const std::exception& error) {
    throw std::runtime_error(
        fmt::format("only part of the change is in force: {}; reload again", error.what()));
  }
}

}  // namespace spindrift::node
