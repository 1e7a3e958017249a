// `run` and `lab` give a program its devices, and `env` prints the variables by which they do so.
#include "command.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "launch/child.hpp"
#include "launch/environment.hpp"
#include "launch/launch.hpp"
#include "node/agent_record.hpp"
#include "node/run_directory.hpp"

namespace spindrift::app {
namespace {

void add_in_process(Parser& parser, bool& in_process) {
  parser.add_flag("--in-process", in_process,
                  "Put an engine inside each program, which then has its device to itself");
}

void add_efa(Parser& parser, bool& efa) {
  parser.add_flag("--efa", efa, "Answer as AWS's EFA, for programs written to its SRD");
}

void add_required_traffic(Parser& parser, launch::Command& command) {
  const auto size = config::parsed("a number of bytes, such as 4096, 64K, 10M or 1G", parse_size);
  parser.add_options<launch::Command>(
      {{{"--require-traffic", "SIZE", "Fail if the command's devices carry less payload"},
        size,
        &launch::Command::required_traffic}},
      command);
}

/// A lab has devices of its own, and so takes its guise from the option alone.
launch::Guise own_guise(bool efa) { return efa ? launch::Guise::efa : launch::Guise::own; }

/// The other commands pass on the devices of the command that they are in.
launch::Guise inherited_guise(bool efa) {
  return own_guise(efa || launch::present_guise() == launch::Guise::efa);
}

class RunCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.set_footer("Give the command after `--`: spindrift run --iface eth0 -- ibv_devinfo");
    parser.add_options(node::interface_options(), devices_);
    add_in_process(parser, in_process_);
    parser.add_option({"--config", "FILE",
                       "Use this configuration's daemon, or else serve its devices meanwhile"},
                      [this](const std::string& file) { devices_.file = file; });
    add_required_traffic(parser, program_);
    add_efa(parser, efa_);
  }

  Tail tail() const override { return Tail::program; }

  bool run(const Invocation& invocation) override {
    if (devices_.file && !devices_.interfaces.empty())
      throw config::UsageError{"run: both are given; expected --iface NAME or --config FILE"};
    if (devices_.driver && !devices_.names_devices())
      throw config::UsageError{
          "--driver: there is no interface to drive; expected --iface NAME too"};
    launch::leave_shim(invocation.argv);
    program_.words = invocation.tail;
    program_.guise = inherited_guise(efa_);
    if (!in_process_) launch::exit_like(launch::launch_run(devices_, program_));
    if (devices_.names_devices())
      launch::exit_like(launch::launch_on_interfaces(devices_, program_));
    // A private loopback device would quietly take the place of the card's.
    node::refuse_on_agent(
        node::named_run_directory().value_or(node::system_directory), "--in-process",
        "and cannot be put inside a program; leave the option out, or use `spindrift lab`");
    node::LabOptions loopback{.in_process = true};
    config::apply_named(node::lab_options(), loopback, "--hosts", "1");
    if (devices_.key_file)
      config::apply_named(node::lab_options(), loopback, "--key", *devices_.key_file);
    program_.guise = own_guise(efa_);
    launch::exit_like(launch::launch_lab(loopback, program_));
  }

 private:
  node::DaemonOptions devices_;
  launch::Command program_{};
  bool in_process_ = false;
  bool efa_ = false;
};

class LabCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.set_footer("Give the command after `--`: spindrift lab -- ibv_devinfo");
    add_in_process(parser, options_.in_process);
    parser.add_options(node::lab_options(), options_);
    add_required_traffic(parser, program_);
    add_efa(parser, efa_);
  }

  Tail tail() const override { return Tail::program; }

  bool run(const Invocation& invocation) override {
    node::check_together(options_);
    launch::leave_shim(invocation.argv);
    program_.words = invocation.tail;
    program_.guise = own_guise(efa_);
    launch::exit_like(launch::launch_lab(options_, program_));
  }

 private:
  node::LabOptions options_;
  launch::Command program_{};
  bool efa_ = false;
};

std::string shell_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

class EnvCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add_flag("--export", for_shell_, "As quoted shell commands, for eval");
    add_efa(parser, efa_);
  }

  bool run(const Invocation& /*invocation*/) override {
    std::string lines;
    for (const auto& [name, value] :
         launch::client_variables(node::run_directory(), inherited_guise(efa_))) {
      lines += for_shell_ ? fmt::format("export {}={}\n", name, shell_quoted(value))
                          : fmt::format("{}={}\n", name, value);
    }
    os::write_all(STDOUT_FILENO, lines);
    return true;
  }

 private:
  bool for_shell_ = false;
  bool efa_ = false;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<RunCommand>(); }
std::unique_ptr<Command> lab_command() { return std::make_unique<LabCommand>(); }
std::unique_ptr<Command> env_command() { return std::make_unique<EnvCommand>(); }

}  // namespace spindrift::app
