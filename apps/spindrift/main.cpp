#include <fcntl.h>
#include <fmt/format.h>

#include "command_line.hpp"
#include "inspect/commands.hpp"
#include "launch/child.hpp"
#include "launch/daemon.hpp"
#include "launch/environment.hpp"
#include "launch/launch.hpp"
#include "node/run_directory.hpp"
#include "os/log.hpp"
#include "perf/perf.hpp"

namespace spindrift::app {
namespace {

constexpr int usage_status = 2;

std::string shell_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string env_report(bool for_shell, launch::Guise guise) {
  std::string lines;
  for (const auto& [name, value] : launch::client_variables(node::run_directory(), guise)) {
    lines += for_shell ? fmt::format("export {}={}\n", name, shell_quoted(value))
                       : fmt::format("{}={}\n", name, value);
  }
  return lines;
}

/// A closed standard descriptor would otherwise be given to a socket, and later written to.
void occupy_standard_descriptors() {
  for (int descriptor = 0; descriptor <= STDERR_FILENO; ++descriptor) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

void perform(const Invocation& invocation, char** arguments) {
  if (!invocation.command.empty() || invocation.action == Action::daemon ||
      invocation.action == Action::perf) {
    launch::leave_shim(arguments);
  }
  // A lab has devices of its own, and the others pass on those of the command that they are in.
  const bool inherits =
      invocation.action != Action::lab && launch::present_guise() == launch::Guise::efa;
  const launch::Command command{
      invocation.command, invocation.efa || inherits ? launch::Guise::efa : launch::Guise::own};
  switch (invocation.action) {
    case Action::print: return os::write_all(STDOUT_FILENO, invocation.text);
    case Action::env:
      return os::write_all(STDOUT_FILENO, env_report(invocation.for_shell, command.guise));
    case Action::stat: return inspect::stat(invocation.inspect);
    case Action::top: return inspect::top(invocation.inspect);
    case Action::capture: return inspect::capture(invocation.inspect);
    case Action::doctor:
      if (!inspect::doctor(invocation.inspect)) std::exit(EXIT_FAILURE);
      return;
    case Action::sim: return simulator::run(invocation.sim);
    case Action::daemon: return launch::run_daemon(invocation.daemon);
    case Action::perf:
      if (!perf::run(invocation.perf)) std::exit(EXIT_FAILURE);
      return;
    case Action::run:
      launch::exit_like(invocation.lab.in_process
                            ? launch::launch_on_interfaces(invocation.daemon, command)
                            : launch::launch_run(invocation.daemon, command));
    case Action::lab: launch::exit_like(launch::launch_lab(invocation.lab, command));
  }
}

int complain(const std::exception& error, int status) {
  os::log(error.what());
  return status;
}

}  // namespace
}  // namespace spindrift::app

int main(int count, char** arguments) {
  using namespace spindrift;
  using namespace spindrift::app;
  try {
    occupy_standard_descriptors();
    perform(parse_command_line({arguments + 1, arguments + count}), arguments);
    return EXIT_SUCCESS;
  } catch (const config::UsageError& error) {
    return complain(error, usage_status);
  } catch (const launch::CommandError& error) {
    return complain(error, error.status());
  } catch (const std::exception& error) {
    return complain(error, EXIT_FAILURE);
  }
}
