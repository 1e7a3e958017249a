#include "control/run_directory.hpp"
#include "control/sysfs_tree.hpp"
#include "ethdev/eal.hpp"
#include "hosted_network.hpp"
#include "interfaces.hpp"
#include "kernel/sockets.hpp"

namespace spindrift::app {
namespace {

std::vector<os::Descriptor> claim_all(const Config& config) {
  require_privilege();
  std::vector<os::Descriptor> claims;
  claims.reserve(config.devices.size());
  for (const DeviceSettings& settings : config.devices)
    claims.push_back(kernel::claim_interface(settings.interface));
  return claims;
}

ethdev::Eal::Options eal_options_for(const Config& config, const std::filesystem::path& scratch) {
  std::size_t megabytes = 0;
  for (const DeviceSettings& settings : config.devices)
    megabytes += shared_plan(settings, config).pool().megabytes();
  return {megabytes, scratch};
}

class HostedInterfaces final : public HostedNetwork {
 public:
  HostedInterfaces(const Config& config, const std::filesystem::path& sysfs,
                   const std::filesystem::path& scratch)
      : claims_(claim_all(config)),
        eal_(eal_options_for(config, scratch)),
        roce_port_(hold_roce_port()),
        follower_(crew_, sysfs) {
    for (DeviceSettings settings : config.devices) {
      ethdev::SharedLink& link = links_.emplace_back(shared_plan(settings, config));
      settings.device.send_burst = engine::burst_for_direct_copies;
      // The addresses may have changed since the command started.
      control::update_sysfs_port(sysfs, add_device(follower_, config, settings, link));
    }
  }

  control::Crew& crew() override { return crew_; }
  std::vector<engine::Wiring*> wiring() override {
    std::vector<engine::Wiring*> each;
    each.reserve(links_.size());
    for (ethdev::SharedLink& link : links_) each.push_back(&link);
    return each;
  }
  void add_watches(control::Server& server) override {
    server.watch(follower_.descriptor(), [this] { follower_.serve(); });
  }
  void forsake() noexcept override { claims_.clear(); }

 private:
  std::vector<os::Descriptor> claims_;
  ethdev::Eal eal_;
  std::vector<os::Descriptor> roce_port_;
  std::deque<ethdev::SharedLink> links_;
  control::Crew crew_{1, control::Idle::sleep};
  kernel::Follower follower_;
};

}  // namespace

std::unique_ptr<HostedNetwork> take_interfaces(const HostedDirectory& shared,
                                               const std::filesystem::path& scratch) {
  return std::make_unique<HostedInterfaces>(load_config({.file = shared.config_file()}),
                                            control::sysfs_root(shared.path().parent_path()),
                                            scratch);
}

}  // namespace spindrift::app
