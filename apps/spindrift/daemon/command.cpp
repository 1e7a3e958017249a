// This is `spindrift daemon`. See doc/configuration.md.
#include "command.hpp"

#include "launch/daemon.hpp"
#include "launch/environment.hpp"
#include "node/config/options.hpp"

namespace spindrift::app {
namespace {

class DaemonCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add_options(node::daemon_options(), options_);
    parser.add_flag("--check", options_.only_check, "Only check the settings against this host");
  }

  bool run(const Invocation& invocation) override {
    launch::leave_shim(invocation.argv);
    launch::run_daemon(options_);
    return true;
  }

 private:
  node::DaemonOptions options_;
};

}  // namespace

std::unique_ptr<Command> daemon_command() { return std::make_unique<DaemonCommand>(); }

}  // namespace spindrift::app
