// Devices on the host's interfaces, or on ports that DPDK owns, as a configuration names them.
#pragma once

#include "net/dpdk/eal.hpp"
#include "netlink/netlink_monitor.hpp"
#include "netlink/sockets.hpp"
#include "node/backend.hpp"
#include "node/ports.hpp"
#include "node/tenants.hpp"

namespace spindrift::node {

class InterfaceBackend final : public Backend {
 public:
  struct Setup {
    std::filesystem::path run_directory;  // It holds the sysfs tree, and the tenants' directories.
    std::filesystem::path scratch;        // DPDK makes its directory here.
    bool is_in_process = false;
    bool is_daemon = false;  // Any other engine gives its interfaces up to a daemon.
    std::filesystem::path (*find_xdp_program)() = nullptr;
    os::Descriptor (*claim_interface)(const std::string&) = netlink::claim_interface;
  };

  /// Starts DPDK. Throws EBUSY before that if another engine holds one of the interfaces.
  InterfaceBackend(Config config, Setup setup);

  Shape shape() const override;
  void add_devices(runtime::CoreRuntime& runtime) override;
  std::vector<net::PortPoller*> pollers() override;
  std::vector<unsigned> cpus_for(std::size_t core) const override;
  /// The server follows the kernel and the carriers.
  void attach(control::Server& server) override;
  void start_tenants(control::Server& server, monitor::CounterBoard& board,
                     monitor::Subjects& subjects) override;
  void stop_tenants() override { tenants_.stop_functions(); }
  void complete(engine::Device& device, monitor::Subject& subject) override;
  void forsake() noexcept override;

  /// Logs a line for each device that has a port, or only for those that cannot be used, and
  /// then what stands in their way.
  void log_ports(bool only_unusable);
  /// Brings a configuration into force while the cores poll, and says what has changed. Throws
  /// UsageError, having changed nothing, if it is bad or needs a restart.
  Report reload(Config next);

 private:
  using Ports = std::vector<std::unique_ptr<dpdk::Port>>;

  class Change;

  /// Returns the facts of a port's own device, which lacks the addresses of its tenants.
  static netlink::PortFacts own_facts(const Config& config, const DeviceSettings& settings,
                                      dpdk::Port& port);
  Ports open_ports() const;
  engine::Device& add_device(const DeviceSettings& settings, dpdk::Port& port);
  void watch_carriers(control::Server& server);

  Config config_;
  Setup setup_;
  std::vector<os::Descriptor> claims_;
  Tenants tenants_;
  dpdk::Eal::Options eal_options_;
  dpdk::Eal eal_;
  Ports ports_;
  std::optional<netlink::NetlinkMonitor> netlink_monitor_;
  engine::Engine* engine_ = nullptr;
  control::Server* server_ = nullptr;
  // Each port has one of these three.
  std::vector<engine::Device*> devices_;
  std::vector<std::size_t> room_for_tenants_;
  std::vector<std::vector<wire::KeyId>> reported_keys_;
};

/// Throws UsageError for what only a daemon can serve.
void check_for_in_process(const Config& config);
/// Describes the devices of an engine in process that is yet to come.
void write_interfaces_sysfs(const Config& config, const std::filesystem::path& root);
/// Returns text such as "2 cores".
std::string cores_text(std::size_t count);

}  // namespace spindrift::node
