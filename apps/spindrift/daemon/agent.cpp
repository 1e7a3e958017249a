// This is `spindrift agent`. See doc/commands.md.
#include "agent/agent.hpp"

#include "command.hpp"
#include "launch/environment.hpp"

namespace spindrift::app {
namespace {

class AgentCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.set_footer("It needs root. Programs then use `spindrift run`, and need none.");
    parser.add_options(agent::agent_options(), options_);
  }

  bool run(const Invocation& invocation) override {
    if (options_.function.empty()) {
      throw config::UsageError{
          "agent: no function; expected --function PCI_ADDRESS, as `lspci -D` shows it"};
    }
    launch::leave_shim(invocation.argv);
    agent::run_agent(options_);
    return true;
  }

 private:
  agent::Options options_;
};

}  // namespace

std::unique_ptr<Command> agent_command() { return std::make_unique<AgentCommand>(); }

}  // namespace spindrift::app
