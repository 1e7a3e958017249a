#include "command_line.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

namespace spindrift::app {
namespace {

using Action = Invocation::Action;

constexpr const char* commands = "run, lab, env, stat, --help or --version";

std::string option_names(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) names.push_back(option->get_name());
  return fmt::format("{}", fmt::join(names, ", "));
}

void add_lab_options(CLI::App& lab, LabOptions& options) {
  for (const LabOption& option : lab_options()) {
    // A missing value is let through as an empty one, to be refused in the option's own words.
    const auto read = [&](const CLI::results_t& values) {
      for (const std::string& value : values) option.apply(options, value);
      return true;
    };
    lab.add_option(option.name, read, option.meaning)
        ->option_text(option.placeholder)
        ->expected(0, 1)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

void refuse_leftovers(const CLI::App& chosen, bool takes_command) {
  const std::vector<std::string> leftovers = chosen.remaining();
  if (leftovers.empty()) return;
  const std::string& word = leftovers.front();
  if (takes_command && !word.starts_with('-')) {
    throw UsageError{fmt::format("{0}: unexpected {1:?}; expected `--` before the command",
                                 chosen.get_name(), word)};
  }
  throw UsageError{fmt::format("{}: unknown option {:?}; expected one of {}", chosen.get_name(),
                               word, option_names(chosen))};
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
  add("run", Action::run, "Run a command with the running engine's devices, or a loopback one")
      ->footer("Give the command after `--`: spindrift run -- ibv_devinfo");
  add_lab_options(*add("lab", Action::lab, "Run a command with devices on an emulated fabric")
                       ->footer("Give the command after `--`: spindrift lab -- ibv_devinfo"),
                  invocation.lab);
  add("env", Action::env, "Print the variables that `run` sets")
      ->add_flag("--export", invocation.for_shell, "As quoted shell commands, for eval");
  add("stat", Action::stat, "Print the running engine's counters")
      ->add_flag("--json", invocation.json, "As JSON");

  const auto separator = std::ranges::find(words, "--");
  try {
    app.parse(std::vector<std::string>{std::make_reverse_iterator(separator), words.rend()});
  } catch (const CLI::CallForHelp&) {
    return {Action::print, app.help(), {}, {}};
  } catch (const CLI::CallForVersion& version) {
    return {Action::print, fmt::format("{}\n", version.what()), {}, {}};
  } catch (const CLI::ParseError& error) {
    // Every option that takes a value reads it for itself, which leaves only the flags.
    throw UsageError{fmt::format("{}; expected no value", error.what())};
  }

  if (!app.remaining().empty()) {
    throw UsageError{fmt::format("unknown command or option {:?}; expected {}",
                                 app.remaining().front(), commands)};
  }
  if (app.get_subcommands().empty()) {
    throw UsageError{fmt::format("no command; expected {}", commands)};
  }
  const CLI::App& chosen = *app.get_subcommands().front();
  const bool takes_command = invocation.action == Action::run || invocation.action == Action::lab;
  refuse_leftovers(chosen, takes_command);
  if (separator != words.end()) invocation.command.assign(separator + 1, words.end());
  if (takes_command == invocation.command.empty()) {
    throw UsageError{takes_command
                         ? fmt::format("{0}: no command; expected `spindrift {0} -- COMMAND...`",
                                       chosen.get_name())
                         : fmt::format("{}: unexpected {:?}; expected one of {}", chosen.get_name(),
                                       invocation.command.front(), option_names(chosen))};
  }
  check_together(invocation.lab);
  return invocation;
}

}  // namespace spindrift::app
