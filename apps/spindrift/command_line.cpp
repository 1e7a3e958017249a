#include "command_line.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

namespace spindrift::app {
namespace {

constexpr const char* commands =
    "run, lab, daemon, perf, sim, env, stat, top, capture, doctor, --help or --version";

std::string option_names(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) names.push_back(option->get_name());
  return fmt::format("{}", fmt::join(names, ", "));
}

/// A missing value is let through as an empty one, to be refused in the option's own words.
void add_value(CLI::App& command, const std::string& name, const std::string& placeholder,
               const std::string& meaning, const std::function<void(const std::string&)>& take) {
  const auto read = [take](const CLI::results_t& values) {
    std::ranges::for_each(values, take);
    return true;
  };
  command.add_option(name, read, meaning)
      ->option_text(placeholder)
      ->expected(0, 1)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_in_process(CLI::App& command, node::LabOptions& options) {
  command.add_flag("--in-process", options.in_process,
                   "Put an engine inside each program, which then has its device to itself");
}

template <class Options>
void add_all(CLI::App& command, const config::Schema<Options>& all, Options& options) {
  for (const config::Setting<Options>& each : all) {
    const auto take = [each, &options](const std::string& value) {
      each.apply_as_option(options, value);
    };
    if (each.placeholder == config::switch_placeholder) {
      command.add_flag_callback(
          each.option, [take] { take("on"); }, each.meaning);
    } else {
      add_value(command, each.option, each.placeholder, each.meaning, take);
    }
  }
}

void add_lab_options(CLI::App& lab, node::LabOptions& options) {
  add_in_process(lab, options);
  add_all(lab, node::lab_options(), options);
}

void add_perf_options(CLI::App& command, perf::Request& request) {
  const auto set_mode = [&](const std::string& value) {
    config::apply_named(perf::setting_options(), request.settings, "--mode", value);
  };
  command.add_option_function<std::string>("MODE", set_mode, "As --mode")->option_text(" ");
  add_all(command, perf::setting_options(), request.settings);
  command.add_flag("--json", request.as_json, "Print each run as JSON, at its end");
  command.add_flag("-i,--interactive", request.is_interactive,
                   "Take commands: start, stop, set, show, clear");
  command.add_flag("--server", request.placement.is_server, "Serve clients, one after the other");
  command.add_flag("--once", request.placement.serves_once, "End after the first client");
  add_all(command, perf::placement_options(), request.placement);
}

void add_sim_options(CLI::App& command, simulator::Request& request) {
  command.add_option("SCENARIO", request.file, "A TOML file")->option_text(" ");
  add_all(command, simulator::options(), request);
  command.add_flag("--json", request.as_json, "Print the results as JSON");
}

void check_devices_of_run(const node::DaemonOptions& options) {
  if (options.file && !options.interfaces.empty())
    throw config::UsageError{"run: both are given; expected --iface NAME or --config FILE"};
  if (options.driver && !options.names_devices())
    throw config::UsageError{"--driver: there is no interface to drive; expected --iface NAME too"};
}

void add_daemon_options(CLI::App& daemon, node::DaemonOptions& options) {
  add_all(daemon, node::daemon_options(), options);
  daemon.add_flag("--check", options.only_check, "Only check the settings against this host");
}

void refuse_leftovers(const CLI::App& chosen, bool takes_command) {
  const std::vector<std::string> leftovers = chosen.remaining();
  if (leftovers.empty()) return;
  const std::string& word = leftovers.front();
  if (takes_command && !word.starts_with('-')) {
    throw config::UsageError{fmt::format("{0}: unexpected {1:?}; expected `--` before the command",
                                         chosen.get_name(), word)};
  }
  throw config::UsageError{fmt::format("{}: unknown option {:?}; expected one of {}",
                                       chosen.get_name(), word, option_names(chosen))};
}

}  // namespace

Invocation parse_command_line(const std::vector<std::string>& words) {
  Invocation invocation;
  CLI::App app{"A RoCEv2 NIC in software, for unmodified verbs programs.", "spindrift"};
  app.allow_extras()->require_subcommand(0, 1);
  app.set_version_flag("--version", "spindrift " SPINDRIFT_VERSION);
  const auto add = [&](const char* name, Action action, const char* description) {
    return app.add_subcommand(name, description)->preparse_callback([&, action](std::size_t) {
      invocation.action = action;
    });
  };
  CLI::App& run =
      *add("run", Action::run,
           "Run a command with a device on an interface, the running engine's, or a loopback one")
           ->footer("Give the command after `--`: spindrift run --iface eth0 -- ibv_devinfo");
  add_all(run, node::interface_options(), invocation.daemon);
  add_in_process(run, invocation.lab);
  add_value(run, "--config", "FILE",
            "Use this configuration's daemon, or else serve its devices meanwhile",
            [&](const std::string& value) { invocation.daemon.file = value; });
  add_lab_options(*add("lab", Action::lab, "Run a command with devices on an emulated fabric")
                       ->footer("Give the command after `--`: spindrift lab -- ibv_devinfo"),
                  invocation.lab);
  add_daemon_options(*add("daemon", Action::daemon, "Serve real ports, in the foreground"),
                     invocation.daemon);
  add_perf_options(
      *add("perf", Action::perf,
           "Measure the engine: a local pair, or client and server on DPDK ports")
           ->footer("Name the port after `--`: spindrift perf --server -- -l 2 -a 0000:03:00.0"),
      invocation.perf);
  add_sim_options(
      *add("sim", Action::sim, "Run real engines on a modelled fabric, in virtual time"),
      invocation.sim);
  add("env", Action::env, "Print the variables that `run` sets")
      ->add_flag("--export", invocation.for_shell, "As quoted shell commands, for eval");
  inspect::Request& look = invocation.inspect;
  CLI::App& stat = *add("stat", Action::stat, "Print the running engine's counters");
  stat.add_flag("--json", look.as_json, "As JSON");
  add_all(stat, inspect::stat_options(), look);
  add_all(*add("top", Action::top, "Watch rates, round trips and paths"), inspect::top_options(),
          look);
  add_all(*add("capture", Action::capture, "Record a device's frames as pcap"),
          inspect::capture_options(), look);
  CLI::App& doctor = *add("doctor", Action::doctor, "Check this host, and the paths to a peer");
  doctor.add_option("PEER", look.peer, "An address or a host's name")->option_text(" ");
  add_all(doctor, inspect::doctor_options(), look);
  for (const char* name : {"run", "lab", "env"}) {
    app.get_subcommand(name)->add_flag("--efa", invocation.efa,
                                       "Answer as AWS's EFA, for programs written to its SRD");
  }

  const auto separator = std::ranges::find(words, "--");
  try {
    app.parse(std::vector<std::string>{std::make_reverse_iterator(separator), words.rend()});
  } catch (const CLI::CallForHelp&) {
    return {Action::print, app.help(), {}, {}};
  } catch (const CLI::CallForVersion& version) {
    return {Action::print, fmt::format("{}\n", version.what()), {}, {}};
  } catch (const CLI::ParseError& error) {
    // Every option that takes a value reads it for itself, which leaves only the flags.
    throw config::UsageError{fmt::format("{}; expected no value", error.what())};
  }

  if (!app.remaining().empty()) {
    throw config::UsageError{fmt::format("unknown command or option {:?}; expected {}",
                                         app.remaining().front(), commands)};
  }
  if (app.get_subcommands().empty()) {
    throw config::UsageError{fmt::format("no command; expected {}", commands)};
  }
  const CLI::App& chosen = *app.get_subcommands().front();
  const bool takes_command = invocation.action == Action::run || invocation.action == Action::lab;
  refuse_leftovers(chosen, takes_command);
  if (separator != words.end()) invocation.command.assign(separator + 1, words.end());
  if (invocation.action == Action::perf) {
    invocation.perf.placement.eal_arguments = std::exchange(invocation.command, {});
    check_together(invocation.perf);
  }
  if (takes_command == invocation.command.empty()) {
    throw config::UsageError{
        takes_command ? fmt::format("{0}: no command; expected `spindrift {0} -- COMMAND...`",
                                    chosen.get_name())
                      : fmt::format("{}: unexpected {:?}; expected one of {}", chosen.get_name(),
                                    invocation.command.front(), option_names(chosen))};
  }
  node::check_together(invocation.lab);
  if (invocation.action != Action::run) return invocation;
  check_devices_of_run(invocation.daemon);
  if (invocation.lab.in_process && !invocation.daemon.names_devices()) {
    invocation.action = Action::lab;
    config::apply_named(node::lab_options(), invocation.lab, "--hosts", "1");
  }
  return invocation;
}

}  // namespace spindrift::app
