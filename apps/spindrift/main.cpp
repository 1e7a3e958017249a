#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>

#include "child.hpp"
#include "command_line.hpp"
#include "control/run_directory.hpp"
#include "daemon.hpp"
#include "environment.hpp"
#include "launch.hpp"
#include "perf/perf.hpp"
#include "stat.hpp"

namespace spindrift::app {
namespace {

constexpr int usage_status = 2;

std::string shell_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string env_report(bool for_shell) {
  std::string lines;
  for (const auto& [name, value] : client_variables(control::run_directory())) {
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
  switch (invocation.action) {
    case Action::print: return os::write_all(STDOUT_FILENO, invocation.text);
    case Action::env: return os::write_all(STDOUT_FILENO, env_report(invocation.for_shell));
    case Action::stat: return os::write_all(STDOUT_FILENO, stat_report(invocation.json));
    case Action::sim: return simulator::run(invocation.sim);
    case Action::daemon: return run_daemon(invocation.daemon);
    case Action::perf:
      if (!perf::run(invocation.perf)) std::exit(EXIT_FAILURE);
      return;
    case Action::run:
      exit_like(invocation.lab.in_process
                    ? launch_on_interfaces(*invocation.daemon.file, invocation.command)
                    : launch_run(invocation.daemon.file, invocation.command));
    case Action::lab: exit_like(launch_lab(invocation.lab, invocation.command));
  }
}

int complain(const std::exception& error, int status) {
  std::fprintf(stderr, "spindrift: %s\n", error.what());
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
