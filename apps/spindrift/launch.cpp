#include "launch.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <cstring>
#include <thread>

#include "child.hpp"
#include "daemon.hpp"
#include "interface_engine.hpp"
#include "node/in_process/hosted_directory.hpp"
#include "node/lab.hpp"
#include "node/node.hpp"
#include "os/error.hpp"
#include "os/poller.hpp"
#include "output_file.hpp"
#include "private_engine.hpp"
#include "queue/hosted_engine.hpp"
#include "statistics.hpp"

namespace spindrift::app {
namespace fs = std::filesystem;
namespace {

using control::RunDirectory;

constexpr int failed = W_EXITCODE(EXIT_FAILURE, 0);
constexpr Duration longest_handover = 30s;

/// A lab that is given a directory uses it, so that `stat` can find it from outside. One that is
/// inside another lab, or beside it, makes its own.
RunDirectory lab_directory() {
  if (const auto named = control::named_run_directory()) {
    if (auto claimed = RunDirectory::claim(*named)) return std::move(*claimed);
  }
  return RunDirectory::create_private();
}

Variables lab_variables(const LabOptions& options, const fs::path& directory, Guise guise) {
  Variables variables = client_variables(directory, guise);
  for (std::uint32_t host = 0; host < options.hosts; ++host) {
    variables.emplace_back(fmt::format("SPINDRIFT_LAB_IP{}", host), lab_address(host).to_string());
  }
  return variables;
}

void serve_lab(const LabOptions& options, Service service, os::Descriptor pcap) {
  std::optional<fabric::PcapWriter> capture;
  if (pcap) capture.emplace(std::move(pcap));
  Lab lab{options, {service.make_sysfs_root(), capture ? &*capture : nullptr}};
  std::move(service).serve(lab.crew(), {.wiring = {&lab.wiring()}}, &lab.fabric().counters());
  if (const auto failure = capture ? capture->flush() : std::error_code{}) {
    throw std::system_error(failure, "--pcap");
  }
}

/// Runs what is left to do with an engine. If that fails, a command's success is turned to failure.
int finishing(int status, const char* what, auto&& action) {
  try {
    action();
    return status;
  } catch (const std::system_error& error) {
    fmt::print(stderr, "spindrift: {}: {}\n", what, error.code().message());
    return status == 0 ? failed : status;
  }
}

int report_lost_engine() {
  fmt::print(stderr, "spindrift: the engine ended before the command did\n");
  return failed;
}

/// Middleware that cannot use a device falls back to TCP or shared memory without a word.
void report_disuse(queue::ReadUsage::Reply usage) {
  using Usage = queue::ReadUsage::Reply;
  if (usage == Usage::nothing) {
    fmt::print(stderr, "spindrift: the command did not use a device: it opened none\n");
  } else if (usage == Usage::prepared) {
    fmt::print(stderr,
               "spindrift: the command did not use a device: it set one up, but moved no data\n");
  }
}

fs::path directory_for(const std::optional<Config>& config) {
  const auto configured = config ? run_directory_of(*config) : std::nullopt;
  return configured ? *configured : control::run_directory();
}

LeasedEngine start_shared_engine(const RunDirectory& directory,
                                 const std::optional<Config>& config) {
  try {
    if (config) check_against_host(*config);
  } catch (...) {
    directory.remove();
    throw;
  }
  return start_private_engine(control::Lifetime::with_last_user, directory, [&](Service service) {
    if (config) return serve_links(*config, std::move(service));
    serve_lab({.hosts = 1}, std::move(service), {});
  });
}

LeasedEngine lease_shared_engine(const fs::path& directory, const std::optional<Config>& config) {
  // Between two tries another command may be starting an engine, or the last one ending.
  const auto give_up = std::chrono::steady_clock::now() + longest_handover;
  for (;; std::this_thread::sleep_for(5ms)) {
    try {
      queue::Connection engine{directory.string()};
      const pid_t process = engine.call(queue::TakeLease{}).engine_process;
      return {process, std::move(engine)};
    } catch (const std::system_error& error) {
      const int code = error.code().value();
      if ((code != ENOENT && code != ECONNREFUSED && code != EIO) ||
          std::chrono::steady_clock::now() > give_up) {
        throw;
      }
    }
    if (const auto claimed = RunDirectory::claim(directory)) {
      return start_shared_engine(*claimed, config);
    }
  }
}

/// There is no engine but those that the command's programs start inside themselves.
class HostedCommand : Pinned {
 public:
  explicit HostedCommand(RunDirectory directory) : directory_(std::move(directory)) {}
  ~HostedCommand() { directory_.remove(); }

  const fs::path& path() const { return directory_.path(); }
  const HostedDirectory& shared() const { return shared_; }

  int run(Child& child, Variables variables) const {
    variables.emplace_back(queue::engine_library_variable, engine_library());
    Child::adopt_orphans();
    child.start(variables);
    const int status = child.wait({});
    child.end_orphans(0);
    report_disuse(shared_.usage());
    return status;
  }

 private:
  RunDirectory directory_;
  HostedDirectory shared_{directory_.path()};
};

int host_lab(const LabOptions& options, Child& child, Guise guise, const os::Descriptor& pcap,
             const os::Descriptor& stats) {
  const HostedCommand hosted{lab_directory()};
  write_lab_sysfs(options, control::sysfs_root(hosted.path()));
  const os::Descriptor trunk = hosted.shared().create(options);
  if (pcap) {
    if (const auto failure = fabric::PcapWriter{os::duplicate(pcap.get())}.flush())
      throw std::system_error(failure, "--pcap");
    hosted.shared().share_capture(pcap);
  }
  const int status =
      finishing(hosted.run(child, lab_variables(options, hosted.path(), guise)), "--pcap", [&] {
        if (const auto failure = hosted.shared().capture_failure())
          throw std::system_error(failure);
      });
  return finishing(status, "--stats", [&] {
    if (stats) os::write_all(stats.get(), read_statistics(hosted.shared()));
  });
}

}  // namespace

int launch_lab(const LabOptions& options, const Command& command) {
  check_output("--pcap", options.pcap_file);
  check_output("--stats", options.stats_file);
  if (std::error_code ignored; options.in_process && fs::is_other(options.pcap_file, ignored)) {
    throw UsageError{
        "--pcap: with --in-process several programs add to it; expected a regular file"};
  }
  client_variables(
      {}, command.guise);  // fails if the libraries are missing, before anything has been made
  Child child{command.words};
  os::Descriptor pcap = open_output(options.pcap_file);
  const os::Descriptor stats = open_output(options.stats_file);

  if (options.in_process) return host_lab(options, child, command.guise, pcap, stats);
  const RunDirectory directory = lab_directory();
  LeasedEngine engine = start_private_engine(
      control::Lifetime::with_founder, directory,
      [&](Service service) { serve_lab(options, std::move(service), std::move(pcap)); }, pcap);
  pcap = {};
  Child::adopt_orphans();
  child.start(lab_variables(options, directory.path(), command.guise));
  int status = child.wait(engine.lease.socket());
  child.end_orphans(engine.process);

  status = child.has_lost_engine() ? report_lost_engine() : finishing(status, "--stats", [&] {
    report_disuse(engine.lease.call(queue::ReadUsage{}));
    if (stats) os::write_all(stats.get(), read_statistics(engine.lease));
  });
  engine.lease = queue::Connection{os::Descriptor{}};
  int engine_status = 0;
  ::waitpid(engine.process, &engine_status, 0);
  directory.remove();  // in case the engine was killed
  return status == 0 && engine_status != 0 ? failed : status;
}

int launch_on_interfaces(const DaemonOptions& devices, const Command& command) {
  const Config config = load_config(devices);
  check_for_in_process(config);
  check_against_host(config);
  require_privilege(config);
  client_variables({}, command.guise);
  Child child{command.words};
  const HostedCommand hosted{lab_directory()};
  write_interfaces_sysfs(config, control::sysfs_root(hosted.path()));
  const os::Descriptor text = hosted.shared().create(config.text);
  return hosted.run(child, client_variables(hosted.path(), command.guise));
}

int launch_run(const DaemonOptions& devices, const Command& command) {
  const bool names_interfaces = !devices.interfaces.empty();
  const auto config = devices.names_devices() ? std::optional{load_config(devices)} : std::nullopt;
  const fs::path directory =
      names_interfaces ? directory_for_interfaces(*config) : directory_for(config);
  Variables variables = client_variables(directory, command.guise);
  Child child{command.words};
  if (HostedDirectory{directory}.exists() && !RunDirectory::claim(directory)) {
    if (names_interfaces) require_interfaces(HostedDirectory{directory}, *config);
    variables.emplace_back(queue::engine_library_variable, engine_library());
    child.start(variables);
    return child.wait({});
  }
  LeasedEngine engine = lease_shared_engine(directory, config);
  if (names_interfaces) require_interfaces(engine.lease, directory, *config);
  const os::Descriptor engine_exit = os::watch_process(engine.process);
  const auto await_engine_exit = [&] {
    if (engine_exit) os::wait_readable(engine_exit, longest_handover);
    ::waitpid(engine.process, nullptr, WNOHANG);
  };
  child.start(variables);
  const int status = child.wait(engine.lease.socket());

  if (child.has_lost_engine()) {
    await_engine_exit();
    if (::access(directory.c_str(), W_OK) == 0) {  // a daemon's may be another user's
      if (const auto abandoned = RunDirectory::claim(directory)) abandoned->remove();
    }
    return report_lost_engine();
  }
  return finishing(status, "leaving the engine", [&] {
    report_disuse(engine.lease.call(queue::ReadUsage{}));
    if (config && status != 0) report_unverified_packets(engine.lease);
    // The last to leave sees the engine out, so that nothing is left when it returns.
    if (engine.lease.call(queue::ReleaseLease{}).engine_is_ending != 0) await_engine_exit();
  });
}

}  // namespace spindrift::app
