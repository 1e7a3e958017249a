#include "monitor/sysfs_tree.hpp"
#include "node/handover.hpp"
#include "node/in_process/backend.hpp"
#include "node/node.hpp"
#include "node/run_directory.hpp"

namespace spindrift::node {
namespace {

class InterfacesBackend final : public Backend {
 public:
  InterfacesBackend(const InProcessDirectory& shared, const std::filesystem::path& scratch)
      : config_(load_config({.file = shared.config_file()})),
        node_(config_, {.run_directory = shared.path().parent_path(),
                        .scratch = scratch,
                        .is_in_process = true}) {
    // The addresses may have changed since the command started.
    for (const auto& device : node_.runtime().engine().devices())
      monitor::update_sysfs_port(sysfs_root(shared.path().parent_path()), *device);
  }

  runtime::CoreRuntime& runtime() override { return node_.runtime(); }
  std::vector<net::PortPoller*> pollers() override { return node_.pollers(); }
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

std::unique_ptr<Backend> take_interfaces(const InProcessDirectory& shared,
                                         const std::filesystem::path& scratch) {
  return std::make_unique<InterfacesBackend>(shared, scratch);
}

}  // namespace spindrift::node
