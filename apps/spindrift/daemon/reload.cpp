// This is `spindrift reload`. See doc/commands.md.
#include "launch/reload.hpp"

#include <unistd.h>

#include "command.hpp"
#include "diagnostics/engine.hpp"
#include "node/config/config.hpp"
#include "os/descriptor.hpp"

namespace spindrift::app {
namespace {

class ReloadCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.set_footer("If the configuration is bad, nothing changes and the status is 2.");
    parser.add_option(
        {"--config", "FILE", "The daemon's own file, if that names its run directory"},
        [this](const std::string& text) { file_ = text; });
  }

  bool run(const Invocation& /*invocation*/) override {
    const auto directory =
        diagnostics::expected_run_directory(file_ ? node::run_directory_in(*file_) : std::nullopt);
    os::write_all(STDOUT_FILENO, launch::ask_for_reload(directory, file_));
    return true;
  }

 private:
  std::optional<std::string> file_;
};

}  // namespace

std::unique_ptr<Command> reload_command() { return std::make_unique<ReloadCommand>(); }

}  // namespace spindrift::app
