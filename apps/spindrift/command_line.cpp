// Only this file knows CLI11, which splits the words and lays out the help.
#include "command_line.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "command.hpp"
#include "os/descriptor.hpp"

namespace spindrift::app {
namespace {

struct Entry {
  const char* name;
  std::unique_ptr<Command> (*make)();
  const char* description;
};

constexpr auto entries = std::to_array<Entry>({
    {"run", run_command,
     "Run a command with a device on an interface, the running engine's, or a loopback one"},
    {"lab", lab_command, "Run a command with devices on an emulated fabric"},
    {"daemon", daemon_command, "Serve real ports, in the foreground"},
    {"reload", reload_command, "Have the daemon take new tenants, keys, weights and limits"},
    {"agent", agent_command, "Serve this host from the engine behind a PCI function"},
    {"keygen", keygen_command, "Write a new key, with which a cluster encrypts its traffic"},
    {"perf", perf_command, "Measure the engine: a local pair, or client and server on DPDK ports"},
    {"sim", sim_command, "Run real engines on a modelled fabric, in virtual time"},
    {"env", env_command, "Print the variables that `run` sets"},
    {"stat", stat_command, "Print the running engine's counters"},
    {"top", top_command, "Watch rates, round trips and paths"},
    {"capture", capture_command, "Record a device's frames as pcap"},
    {"doctor", doctor_command, "Check this host, and the paths to a peer"},
});

class CliParser final : public Parser {
 public:
  explicit CliParser(CLI::App& app) : app_(app) {}

  void add_flag(const char* names, bool& is_given, const char* meaning) override {
    app_.add_flag(names, is_given, meaning);
  }

  void add_option(const config::Label& label, Take take) override {
    if (label.placeholder == config::switch_placeholder) {
      app_.add_flag_callback(
          label.option, [take] { take("on"); }, label.meaning);
      return;
    }
    const auto read = [take = std::move(take)](const CLI::results_t& values) {
      std::ranges::for_each(values, take);
      return true;
    };
    // A missing value is let through as an empty one, to be refused in the option's own words.
    app_.add_option(label.option, read, label.meaning)
        ->option_text(label.placeholder)
        ->expected(0, 1)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  void add_operand(const char* name, std::string& value, const char* meaning) override {
    app_.add_option(name, value, meaning)->option_text(" ");
  }
  void add_operand(const char* name, std::optional<std::string>& value,
                   const char* meaning) override {
    app_.add_option(name, value, meaning)->option_text(" ");
  }
  void add_operand(const char* name, Take take, const char* meaning) override {
    app_.add_option_function<std::string>(name, take, meaning)->option_text(" ");
  }

  void set_footer(const char* text) override { app_.footer(text); }

 private:
  CLI::App& app_;
};

std::string command_names() {
  std::vector<std::string> names;
  std::ranges::transform(entries, std::back_inserter(names), &Entry::name);
  names.insert(names.end(), {"--help", "--version"});
  return config::one_of(names);
}

std::string option_names(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) names.push_back(option->get_name());
  return fmt::format("{}", fmt::join(names, ", "));
}

const CLI::App& chosen_in(const CLI::App& app) {
  if (!app.remaining().empty()) {
    throw config::UsageError{fmt::format("unknown command or option {:?}; expected {}",
                                         app.remaining().front(), command_names())};
  }
  if (app.get_subcommands().empty())
    throw config::UsageError{fmt::format("no command; expected {}", command_names())};
  return *app.get_subcommands().front();
}

void refuse_leftovers(const CLI::App& chosen, Command::Tail wanted) {
  const std::vector<std::string> leftovers = chosen.remaining();
  if (leftovers.empty()) return;
  const std::string& word = leftovers.front();
  if (wanted == Command::Tail::program && !word.starts_with('-')) {
    throw config::UsageError{fmt::format("{0}: unexpected {1:?}; expected `--` before the command",
                                         chosen.get_name(), word)};
  }
  throw config::UsageError{fmt::format("{}: unknown option {:?}; expected one of {}",
                                       chosen.get_name(), word, option_names(chosen))};
}

void check_tail(const CLI::App& chosen, Command::Tail wanted,
                const std::vector<std::string>& tail) {
  if (wanted == Command::Tail::program && tail.empty()) {
    throw config::UsageError{
        fmt::format("{0}: no command; expected `spindrift {0} -- COMMAND...`", chosen.get_name())};
  }
  if (wanted == Command::Tail::nothing && !tail.empty()) {
    throw config::UsageError{fmt::format("{}: unexpected {:?}; expected one of {}",
                                         chosen.get_name(), tail.front(), option_names(chosen))};
  }
}

/// Returns no command if the words ask for the help or the version, which it then has printed.
std::unique_ptr<Command> parse(const std::vector<std::string>& words, Invocation& invocation) {
  std::map<std::string, std::unique_ptr<Command>> commands;
  CLI::App app{"A RoCEv2 NIC in software, for unmodified verbs programs.", "spindrift"};
  app.allow_extras()->require_subcommand(0, 1);
  app.set_version_flag("--version", "spindrift " SPINDRIFT_VERSION);
  for (const auto& [name, make, description] : entries) {
    CliParser parser{*app.add_subcommand(name, description)};
    (commands[name] = make())->declare(parser);
  }

  const auto separator = std::ranges::find(words, "--");
  try {
    app.parse(std::vector<std::string>{std::make_reverse_iterator(separator), words.rend()});
  } catch (const CLI::CallForHelp&) {
    os::write_all(STDOUT_FILENO, app.help());
    return nullptr;
  } catch (const CLI::CallForVersion& version) {
    os::write_all(STDOUT_FILENO, fmt::format("{}\n", version.what()));
    return nullptr;
  } catch (const CLI::ParseError& error) {
    // Every option that takes a value reads it for itself, which leaves only the flags.
    throw config::UsageError{fmt::format("{}; expected no value", error.what())};
  }

  const CLI::App& chosen = chosen_in(app);
  std::unique_ptr<Command> command = std::move(commands.at(chosen.get_name()));
  refuse_leftovers(chosen, command->tail());
  if (separator != words.end()) invocation.tail.assign(separator + 1, words.end());
  check_tail(chosen, command->tail(), invocation.tail);
  return command;
}

}  // namespace

bool run_command_line(int argc, char** argv) {
  Invocation invocation{{}, argv};
  const std::unique_ptr<Command> command = parse({argv + 1, argv + argc}, invocation);
  return command == nullptr || command->run(invocation);
}

}  // namespace spindrift::app
