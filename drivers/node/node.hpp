// The one way from a configuration to an engine on the host's links. A daemon, the engine that
// `run` starts and an engine inside an application differ only in how they poll it.
#pragma once

#include "control/server.hpp"
#include "ethdev/eal.hpp"
#include "kernel/follower.hpp"
#include "kernel/sockets.hpp"
#include "monitor/subject.hpp"
#include "node/links.hpp"
#include "node/tenants.hpp"

namespace spindrift::app {

class Node : Pinned {
 public:
  struct Setup {
    std::filesystem::path run_directory;  // which has the sysfs tree, and those of tenants
    std::filesystem::path scratch;        // where DPDK makes its directory
    bool is_in_process = false;
    std::filesystem::path (*find_xdp_program)() = nullptr;
    os::Descriptor (*claim_interface)(const std::string&) = kernel::claim_interface;
  };

  /// Starts DPDK. Throws EBUSY before that if another engine holds one of the interfaces. The
  /// configuration must outlive it.
  Node(const Config& config, const Setup& setup);

  control::Crew& crew() { return crew_; }
  std::vector<engine::Wiring*> wiring() const;
  /// The CPUs that a core may run on.
  std::vector<unsigned> cpus_for(std::size_t core) const;
  /// Logs a line for each device that has a link, or only for those that cannot be used.
  void log_links(bool only_unusable) const;

  /// Has the server follow the kernel, and open the tenants' sockets.
  void attach(control::Server& server);
  /// Adds what only the links know of the device with that index.
  void complete(std::size_t index, monitor::Subject& subject);
  /// The last call in the child of a fork, which must not keep the interfaces.
  void forsake() noexcept;

 private:
  using Links = std::vector<std::unique_ptr<ethdev::Link>>;

  Links open_links(const Setup& setup) const;
  engine::Device& add_device(const DeviceSettings& settings, ethdev::Link& link,
                             const Setup& setup);

  const Config& config_;
  std::vector<os::Descriptor> claims_;
  Tenants tenants_;
  ethdev::Eal::Options eal_options_;
  ethdev::Eal eal_;
  Links links_;
  control::Crew crew_;
  kernel::Follower follower_;
  std::vector<const engine::Device*> devices_;  // one for each link
};

/// Throws UsageError for what only a daemon can serve.
void check_for_in_process(const Config& config);
/// For an engine in process that is yet to come.
void write_interfaces_sysfs(const Config& config, const std::filesystem::path& root);
/// "2 cores"
std::string cores_text(std::size_t count);

}  // namespace spindrift::app
