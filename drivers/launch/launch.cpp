#include "launch/launch.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <thread>

#include "abi/in_process_engine.hpp"
#include "base/mistake.hpp"
#include "launch/child.hpp"
#include "launch/daemon.hpp"
#include "launch/engine_keys.hpp"
#include "launch/interface_engine.hpp"
#include "launch/output_file.hpp"
#include "launch/private_engine.hpp"
#include "launch/usage_report.hpp"
#include "node/agent_record.hpp"
#include "node/handover.hpp"
#include "node/in_process_directory.hpp"
#include "node/interface_backend.hpp"
#include "node/lab.hpp"
#include "node/statistics.hpp"
#include "os/alarm.hpp"
#include "os/error.hpp"

namespace spindrift::launch {
namespace fs = std::filesystem;
namespace {

using node::RunDirectory;

constexpr int failed = W_EXITCODE(EXIT_FAILURE, 0);

/// A lab that is given a directory uses it, so that `stat` can find it from outside. One that is
/// inside another lab, beside it or given a daemon's makes its own.
RunDirectory lab_directory() {
  if (const auto named = node::named_run_directory(); named && !node::is_reserved(*named)) {
    if (auto claimed = RunDirectory::claim(*named)) return std::move(*claimed);
  }
  return RunDirectory::create_private();
}

Variables lab_variables(const node::LabOptions& options, const fs::path& directory, Guise guise) {
  Variables variables = client_variables(directory, guise);
  for (std::uint32_t host = 0; host < options.hosts; ++host) {
    variables.emplace_back(fmt::format("SPINDRIFT_LAB_IP{}", host),
                           node::lab_address(host).to_string());
  }
  return variables;
}

void serve_lab(const node::LabOptions& options, node::Service service, os::Descriptor pcap) {
  std::optional<fabric::PcapWriter> capture;
  if (pcap) capture.emplace(std::move(pcap));
  node::LabBackend lab{options, {service.make_sysfs_root(), capture ? &*capture : nullptr}};
  node::Node node{lab};
  // A failure stays with the writer, for the last flush to find.
  if (capture) service.on_parting = [&] { std::ignore = capture->flush(); };
  std::move(service).serve(node);
  if (const auto failure = capture ? capture->flush() : std::error_code{}) {
    throw std::system_error(failure, "--pcap");
  }
}

/// Runs what is left to do with an engine, which returns the final status. If that fails, a
/// command's success is turned to failure.
int finishing(int status, const char* what, auto&& action) {
  try {
    return action();
  } catch (const std::system_error& error) {
    fmt::print(stderr, "spindrift: {}: {}\n", what, error.code().message());
    return status == 0 ? failed : status;
  }
}

/// A signal still ends the launcher as it ended the command, so that a shell's loop stops.
int after_lost_engine(int status) { return WIFSIGNALED(status) ? status : failed; }

/// Returns the duties of a keeper whose engine has a process of its own.
Keeper::Duties keeping(const LeasedEngine& engine, const RunDirectory& directory,
                       Leftovers leftovers) {
  const int lease = engine.lease.socket().get();
  return {.descriptors = {engine.parting.get(), engine.exit.get()},
          .lease = lease,
          .leftovers = leftovers,
          .on_stay = [&engine] { os::ring(engine.parting); },
          .on_end =
              [&engine, &directory, lease] {
                if (!os::has_hung_up(lease)) return;
                engine.await_exit();
                directory.remove_if_abandoned();
              }};
}

int check_traffic(int status, const Command& command, client::Connection& lease) {
  if (command.required_traffic == 0) return status;
  return require_traffic(status, lease.call(abi::ReadPayload{}).total(), command.required_traffic);
}

/// Runs the command in a directory where engines may have carried others' traffic before.
int run_counting(const node::InProcessDirectory& engines, const Command& command, auto&& run) {
  if (command.required_traffic == 0) return run();
  const std::uint64_t before = node::read_payload(engines).total();
  const int status = run();
  const std::uint64_t after = std::max(before, node::read_payload(engines).total());
  return require_traffic(status, after - before, command.required_traffic);
}

fs::path directory_for(const std::optional<node::Config>& config) {
  const auto configured = config ? run_directory_of(*config) : std::nullopt;
  return configured ? *configured : node::run_directory();
}

LeasedEngine start_shared_engine(const RunDirectory& directory,
                                 const std::optional<node::Config>& config,
                                 const node::KeyFile& key_file) {
  try {
    if (config) node::check_against_host(*config);
  } catch (...) {
    directory.remove();
    throw;
  }
  return start_private_engine(
      control::Lifetime::with_last_user, directory, [&](node::Service service) {
        if (config) return serve_interfaces(*config, std::move(service));
        serve_lab({.hosts = 1, .key_file = key_file}, std::move(service), {});
      });
}

LeasedEngine lease_shared_engine(const fs::path& directory,
                                 const std::optional<node::Config>& config,
                                 const node::KeyFile& key_file) {
  // Between two tries another command may be starting an engine, or the last one ending.
  const auto give_up = std::chrono::steady_clock::now() + max_handover;
  for (;; std::this_thread::sleep_for(5ms)) {
    try {
      client::Connection engine{directory.string()};
      const pid_t process = engine.call(abi::TakeLease{}).engine_process;
      return {process, std::move(engine)};
    } catch (const std::system_error& error) {
      const int code = error.code().value();
      if ((code != ENOENT && code != ECONNREFUSED && code != EIO) ||
          std::chrono::steady_clock::now() > give_up) {
        throw;
      }
    }
    if (node::is_reserved(directory)) {
      if (!node::is_claimed(directory))
        throw std::runtime_error(node::explain_daemon_down(directory));
    } else if (const auto claimed = RunDirectory::claim(directory)) {
      return start_shared_engine(*claimed, config, key_file);
    }
  }
}

/// An agent also answers those whom it cannot give a device, and middleware would then use TCP.
void require_card(client::Connection& agent, const node::AgentRecord& record) {
  if (!record.users.empty() && !record.serves(::geteuid())) {
    fail(EACCES, fmt::format("the agent serves only {}, and needs a --user for user {} too",
                             record.users_text(), ::geteuid()));
  }
  try {
    node::read_statistics(agent);
  } catch (const Mistake& absence) {
    throw std::runtime_error(absence.reason());
  }
}

/// A command whose only engines are those that its programs start inside themselves.
class InProcessCommand : NonMovable {
 public:
  InProcessCommand(Child& child, RunDirectory directory)
      : child_(child), directory_(std::move(directory)) {}
  ~InProcessCommand() {
    child_.dismiss_keeper();
    if (!child_.has_survivors()) directory_.remove();
  }

  const fs::path& path() const { return directory_.path(); }
  const node::InProcessDirectory& shared() const { return shared_; }

  /// Each engine gets the `files`.
  int run(const Command& command, Variables variables, const std::vector<int>& files) {
    variables.emplace_back(abi::engine_library_variable, engine_library());
    std::vector<int> kept = files;
    kept.push_back(directory_.lock().get());
    child_.start(variables,
                 {.descriptors = std::move(kept),
                  .leftovers = Leftovers::end,
                  .listener = listener_.get(),
                  .on_call = [&] { node::InProcessDirectory::hand_out(listener_, files); },
                  .on_end = [this] { directory_.remove(); }});
    listener_ = {};  // If the keeper is killed, a caller must be refused and not kept waiting.
    const int status = child_.wait();
    if (!child_.has_survivors()) report_disuse(shared_.usage());
    if (command.required_traffic == 0) return status;
    return require_traffic(status, node::read_payload(shared_).total(), command.required_traffic);
  }

 private:
  Child& child_;
  RunDirectory directory_;
  node::InProcessDirectory shared_{directory_.path()};
  // Only root's programs can change their user.
  os::Descriptor listener_ = shared_.create(::geteuid() == 0 && directory_.is_secret()
                                                ? node::InProcessDirectory::Users::anyone
                                                : node::InProcessDirectory::Users::owner);
};

int host_lab(const node::LabOptions& options, Child& child, const Command& command,
             const os::Descriptor& pcap, const os::Descriptor& stats) {
  InProcessCommand in_process{child, lab_directory()};
  node::write_lab_sysfs(options, node::sysfs_root(in_process.path()));
  const os::Descriptor trunk = in_process.shared().describe(options);
  std::vector files{trunk.get()};
  if (pcap) {
    if (const auto failure = fabric::PcapWriter{os::duplicate(pcap.get())}.flush())
      throw std::system_error(failure, "--pcap");
    os::check(::fcntl(pcap.get(), F_SETFL, O_APPEND), "--pcap");
    files.push_back(pcap.get());
  }
  int status =
      in_process.run(command, lab_variables(options, in_process.path(), command.guise), files);
  status = finishing(status, "--pcap", [&] {
    if (const auto failure = in_process.shared().capture_failure())
      throw std::system_error(failure);
    return status;
  });
  return finishing(status, "--stats", [&] {
    if (stats) os::write_all(stats.get(), node::read_statistics(in_process.shared()));
    return status;
  });
}

}  // namespace

int launch_lab(const node::LabOptions& options, const Command& command) {
  node::check_key_file("--key", options.key_file);
  check_output("--pcap", options.pcap_file);
  check_output("--stats", options.stats_file);
  if (std::error_code ignored; options.in_process && fs::is_other(options.pcap_file, ignored)) {
    throw config::UsageError{
        "--pcap: with --in-process several programs add to it; expected a regular file"};
  }
  // This throws if the libraries are missing, before anything has been made.
  client_variables({}, command.guise);
  Child child{command.words};
  os::Descriptor pcap = open_output(options.pcap_file);
  const os::Descriptor stats = open_output(options.stats_file);

  if (options.in_process) return host_lab(options, child, command, pcap, stats);
  RunDirectory directory = lab_directory();
  LeasedEngine engine = start_private_engine(
      control::Lifetime::with_founder, directory,
      [&](node::Service service) { serve_lab(options, std::move(service), std::move(pcap)); },
      pcap);
  pcap = {};
  directory.hand_over();
  child.start(lab_variables(options, directory.path(), command.guise),
              keeping(engine, directory, Leftovers::end));
  int status = child.wait(engine.lease.socket());
  if (child.has_lost_engine()) {
    child.dismiss_keeper();
    return after_lost_engine(status);
  }
  status = finishing(status, "--stats", [&] {
    const auto usage = engine.lease.call(abi::ReadUsage{});
    if (!child.has_survivors()) report_disuse(usage);
    if (stats) os::write_all(stats.get(), node::read_statistics(engine.lease));
    return check_traffic(status, command, engine.lease);
  });
  child.dismiss_keeper();
  if (child.has_survivors()) return status;
  engine.lease = client::Connection{os::Descriptor{}};
  int engine_status = 0;
  ::waitpid(engine.process, &engine_status, 0);
  directory.remove_if_abandoned();
  return status == 0 && engine_status != 0 ? failed : status;
}

int launch_on_interfaces(const node::DaemonOptions& devices, const Command& command) {
  const node::Config config = node::load_config(devices);
  node::check_for_in_process(config);
  node::check_against_host(config);
  node::require_privilege(config);
  client_variables({}, command.guise);
  Child child{command.words};
  InProcessCommand in_process{child, lab_directory()};
  node::write_interfaces_sysfs(config, node::sysfs_root(in_process.path()));
  in_process.shared().describe(config.text, devices.key_file);
  return in_process.run(command, client_variables(in_process.path(), command.guise), {});
}

int launch_run(const node::DaemonOptions& devices, const Command& command) {
  const auto start = std::chrono::steady_clock::now();
  const bool names_interfaces = !devices.interfaces.empty();
  const auto config =
      devices.names_devices() ? std::optional{node::load_config(devices)} : std::nullopt;
  const WantedKeys keys{devices.key_file, config};
  const fs::path directory =
      names_interfaces ? directory_for_interfaces(*config) : directory_for(config);
  Variables variables = client_variables(directory, command.guise);
  Child child{command.words};
  if (node::InProcessDirectory{directory}.exists() && !RunDirectory::claim(directory)) {
    if (names_interfaces) require_interfaces(node::InProcessDirectory{directory}, *config);
    keys.require_of(node::InProcessDirectory{directory});
    variables.emplace_back(abi::engine_library_variable, engine_library());
    return run_counting(node::InProcessDirectory{directory}, command, [&] {
      child.start(variables);
      return child.wait();
    });
  }
  LeasedEngine engine = lease_shared_engine(directory, config, devices.key_file);
  if (names_interfaces) require_interfaces(engine.lease, directory, *config);
  if (const auto agent = node::AgentRecord::in(directory)) require_card(engine.lease, *agent);
  keys.require_of(engine.lease, directory);
  const RunDirectory served = RunDirectory::served(directory);
  // A daemon or a lab does not depend on this command, and so needs no keeper.
  if (node::is_offered(directory)) {
    child.start(variables, keeping(engine, served, Leftovers::stay));
  } else {
    child.start(variables);
  }
  int status = child.wait(engine.lease.socket());
  child.dismiss_keeper();
  if (child.has_lost_engine()) return after_lost_engine(status);
  return finishing(status, "leaving the engine", [&] {
    if (!child.has_survivors()) report_disuse(engine.lease.call(abi::ReadUsage{}));
    status = check_traffic(status, command, engine.lease);
    if (child.has_survivors()) return status;
    if (config && status != 0) {
      const auto statistics = nlohmann::json::parse(node::read_statistics(engine.lease));
      report_diagnoses(statistics, std::chrono::steady_clock::now() - start);
      report_unverified_packets(statistics);
      report_key_troubles(statistics);
    }
    if (engine.lease.call(abi::ReleaseLease{}).engine_is_ending == 0) return status;
    // The last to leave sees the engine out, so that nothing is left when it returns.
    engine.await_exit();
    ::waitpid(engine.process, nullptr, WNOHANG);
    return status;
  });
}

}  // namespace spindrift::launch
