// The one way from a configuration to an engine on the host's links. A daemon, the engine that
// `run` starts and an engine inside an application differ only in how they poll it.
#pragma once

#include "control/server.hpp"
#include "monitor/subject.hpp"
#include "net/dpdk/eal.hpp"
#include "netlink/netlink_monitor.hpp"
#include "netlink/sockets.hpp"
#include "node/ports.hpp"
#include "node/tenants.hpp"

namespace spindrift::node {

class Node : NonMovable {
 public:
  struct Setup {
    std::filesystem::path run_directory;  // which has the sysfs tree, and those of tenants
    std::filesystem::path scratch;        // where DPDK makes its directory
    bool is_in_process = false;
    std::filesystem::path (*find_xdp_program)() = nullptr;
    os::Descriptor (*claim_interface)(const std::string&) = netlink::claim_interface;
  };

  /// Starts DPDK. Throws EBUSY before that if another engine holds one of the interfaces. The
  /// configuration must outlive it.
  Node(const Config& config, const Setup& setup);

  runtime::CoreRuntime& runtime() { return runtime_; }
  std::vector<net::PortPoller*> pollers() const;
  /// The CPUs that a core may run on.
  std::vector<unsigned> cpus_for(std::size_t core) const;
  /// Logs a line for each device that has a link, or only for those that cannot be used.
  void log_ports(bool only_unusable) const;

  /// Has the server follow the kernel, and open the tenants' sockets.
  void attach(control::Server& server);
  /// Adds what only the links know of the device with that index.
  void complete(std::size_t index, monitor::Subject& subject);
  /// The last call in the child of a fork, which must not keep the interfaces.
  void forsake() noexcept;

 private:
  using Ports = std::vector<std::unique_ptr<dpdk::Port>>;

  Ports open_ports(const Setup& setup) const;
  engine::Device& add_device(const DeviceSettings& settings, dpdk::Port& port, const Setup& setup);

  const Config& config_;
  std::vector<os::Descriptor> claims_;
  Tenants tenants_;
  dpdk::Eal::Options eal_options_;
  dpdk::Eal eal_;
  Ports ports_;
  runtime::CoreRuntime runtime_;
  netlink::NetlinkMonitor netlink_monitor_;
  std::vector<const engine::Device*> devices_;  // one for each link
};

/// Throws UsageError for what only a daemon can serve.
void check_for_in_process(const Config& config);
/// For an engine in process that is yet to come.
void write_interfaces_sysfs(const Config& config, const std::filesystem::path& root);
/// "2 cores"
std::string cores_text(std::size_t count);

}  // namespace spindrift::node
