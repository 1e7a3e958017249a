#include "control/run_directory.hpp"
#include "control/sysfs_tree.hpp"
#include "node/handover.hpp"
#include "node/in_process/hosted_network.hpp"
#include "node/node.hpp"

namespace spindrift::app {
namespace {

class HostedInterfaces final : public HostedNetwork {
 public:
  HostedInterfaces(const HostedDirectory& shared, const std::filesystem::path& scratch)
      : config_(load_config({.file = shared.config_file()})),
        node_(config_, {.run_directory = shared.path().parent_path(),
                        .scratch = scratch,
                        .is_in_process = true}) {
    // The addresses may have changed since the command started.
    for (const auto& device : node_.crew().engine().devices())
      control::update_sysfs_port(control::sysfs_root(shared.path().parent_path()), *device);
  }

  control::Crew& crew() override { return node_.crew(); }
  std::vector<engine::Wiring*> wiring() override { return node_.wiring(); }
  void add_watches(control::Server& server) override {
    node_.attach(server);
    offer_interfaces(server, config_);
  }
  void forsake() noexcept override { node_.forsake(); }

 private:
  Config config_;
  Node node_;
};

}  // namespace

std::unique_ptr<HostedNetwork> take_interfaces(const HostedDirectory& shared,
                                               const std::filesystem::path& scratch) {
  return std::make_unique<HostedInterfaces>(shared, scratch);
}

}  // namespace spindrift::app
