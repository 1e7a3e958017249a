// One of a daemon's tenants, and all that the daemon keeps for it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "control/server.hpp"
#include "monitor/subject.hpp"
#include "netlink/netlink_monitor.hpp"
#include "node/key_change.hpp"
#include "node/tenant_directory.hpp"
#include "node/tenant_function.hpp"

namespace spindrift::node {

/// A reload tells the operator these lines.
using Report = std::vector<std::string>;

/// Each change has two steps. The first may fail, and nobody can see it. The second is in force
/// when it returns.
class Tenant : NonMovable {
 public:
  /// Each of these has a part in a tenant.
  struct Services {
    engine::Engine& engine;
    netlink::NetlinkMonitor& netlink_monitor;
    control::Server& server;
    monitor::CounterBoard& board;
    monitor::Subjects& subjects;
  };

  /// New settings for a tenant that keeps its device.
  class Change : NonMovable {
   public:
    Change(Tenant& tenant, TenantSettings next, const KeyFile& key_file);
    /// The tenant gives up the function that it has, and takes this one, if any.
    void replace_function(std::unique_ptr<TenantFunction> function) {
      function_ = std::move(function);
    }
    /// Its link follows with NetlinkMonitor::follow_changes().
    void commit(Report& report);

   private:
    Tenant& tenant_;
    TenantSettings next_;
    KeyChange keys_;
    // These two are there only if its user or its group changes.
    std::optional<TenantDirectory::Draft> draft_;
    os::Descriptor socket_;
    std::optional<std::unique_ptr<TenantFunction>> function_;
  };

  /// A tenant that takes another's place may share its directory for a while.
  Tenant(const Services& services, TenantSettings settings,
         std::shared_ptr<TenantDirectory> directory);

  /// Makes a device with no address, which nobody can reach. Call remove() if this throws.
  void prepare(const KeyFile& key_file, std::unique_ptr<TenantFunction> function);
  /// Call NetlinkMonitor::follow_changes() between these two.
  void take_addresses();
  void open();
  /// Does nothing unless it has a function that has yet to start.
  void start_function(wire::CoreIndex core);
  /// Returns how many of the host's processes have lost its device.
  std::size_t stop_function();
  /// Takes it out of the daemon, and returns how many processes have lost its device. The
  /// destructor does not, since a daemon that ends has destroyed the services by then.
  std::size_t remove();

  const TenantSettings& settings() const { return settings_; }
  const std::shared_ptr<TenantDirectory>& directory() const { return directory_; }
  /// Returns null if it has none.
  const TenantFunction* function() const { return function_.get(); }
  bool has_key() const { return device_->config().has_key(); }
  bool is_in_use() const;
  /// Returns text such as "blue on spindrift0, in /run/spindrift/tenants/blue: up, ...".
  std::string describe() const;

 private:
  Services services_;
  TenantSettings settings_;
  std::shared_ptr<TenantDirectory> directory_;
  engine::Device* device_ = nullptr;
  std::vector<wire::KeyId> reported_keys_;
  std::unique_ptr<TenantFunction> function_;
  // It has these two until it is opened.
  std::optional<TenantDirectory::Draft> draft_;
  std::optional<monitor::Subject> subject_;
  bool is_open_ = false;
};

/// Returns text such as "; 2 programs lost its device", or none for no program.
std::string losses_text(std::size_t processes);

}  // namespace spindrift::node
