#include <fcntl.h>
#include <fmt/format.h>

#include "child.hpp"
#include "command_line.hpp"
#include "control/run_directory.hpp"
#include "daemon.hpp"
#include "environment.hpp"
#include "inspect/commands.hpp"
#include "launch.hpp"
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

std::string env_report(bool for_shell, Guise guise) {
  std::string lines;
  for (const auto& [name, value] : client_variables(control::run_directory(), guise)) {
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
    leave_shim(arguments);
  }
  // A lab has devices of its own, and the others pass on those of the command that they are in.
  const bool inherits = invocation.action != Action::lab && present_guise() == Guise::efa;
  const Command command{invocation.command, invocation.efa || inherits ? Guise::efa : Guise::own};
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
    case Action::daemon: return run_daemon(invocation.daemon);
    case Action::perf:
      if (!perf::run(invocation.perf)) std::exit(EXIT_FAILURE);
      return;
    case Action::run:
      exit_like(invocation.lab.in_process ? launch_on_interfaces(invocation.daemon, command)
                                          : launch_run(invocation.daemon, command));
    case Action::lab: exit_like(launch_lab(invocation.lab, command));
  }
}

int complain(const std::exception& error, int status) {
  os::log(error.what());
  return status;
}

}  // namespace
}  // namespace spindrift::app

int main(int count, char** arguments) {
  using namespace spindrift::app;
  try {
    occupy_standard_descriptors();
    perform(parse_command_line({arguments + 1, arguments + count}), arguments);
    return EXIT_SUCCESS;
  } catch (const UsageError& error) {
    return complain(error, usage_status);
  } catch (const CommandError& error) {
    return complain(error, error.status());
  } catch (const std::exception& error) {
    return complain(error, EXIT_FAILURE);
  }
}
