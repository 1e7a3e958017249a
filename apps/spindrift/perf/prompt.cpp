#include "perf/prompt.hpp"

#include <sstream>

#include "os/log.hpp"

namespace spindrift::app {
namespace {

constexpr const char* help = R"(start           Start a run
stop            End it, and print its figures
wait            Wait for the end of its duration
show            Print its figures so far, or between runs the settings
clear           Count from now
set NAME VALUE  Change an option for the next run: set size 4K
quit            Leave
)";

class Prompt {
 public:
  Prompt(PerfClient& client, perf::Settings settings, bool as_json, const os::Descriptor& stop)
      : client_(client), settings_(std::move(settings)), as_json_(as_json), stop_(stop) {}

  bool run() {
    bool all_worked = true;
    while (!is_leaving_ || client_.is_running()) {
      try {
        is_leaving_ ? client_.stop() : step();
      } catch (const OutputError&) {
        throw;
      } catch (const perf::Interrupted&) {
        is_leaving_ = true;
      } catch (const std::exception& error) {
        os::log(error.what());
        all_worked = false;
      }
    }
    return all_worked;
  }

 private:
  void step() {
    if (std::exchange(owes_prompt_, false) && ::isatty(STDIN_FILENO) != 0)
      os::write_all(STDERR_FILENO, "perf> ");
    const auto limit = client_.is_running() ? std::optional{client_.attend()} : std::nullopt;
    if (const auto line = input_.read(limit)) {
      owes_prompt_ = true;
      obey(*line);
    } else if (input_.has_ended()) {
      is_leaving_ = true;
      if (client_.will_end()) client_.wait(stop_);
    }
  }

  void obey(const std::string& line) {
    std::istringstream words{line};
    std::string command;
    std::string rest;
    words >> command;
    if (command == "set") return set(words);
    if (command.empty() || command.starts_with('#')) return;
    if (words >> rest)
      throw config::UsageError{
          fmt::format("{:?}: unexpected {:?}; expected one word", command, rest)};

    if (command == "start") {
      expect_running(false, command);
      client_.start(settings_);
    } else if (command == "show" && !client_.is_running()) {
      print(describe(settings_, as_json_));
    } else if (command == "show") {
      client_.show();
    } else if (command == "stop" || command == "clear") {
      expect_running(true, command);
      command == "stop" ? client_.stop() : client_.clear();
    } else if (command == "wait") {
      if (client_.is_running() && !client_.will_end())
        throw config::UsageError{"wait: the run has no duration; expected stop"};
      client_.wait(stop_);
    } else if (command == "help") {
      print(help);
    } else if (command == "quit" || command == "exit") {
      is_leaving_ = true;
    } else {
      throw config::UsageError{fmt::format(
          "unknown command {:?}; expected start, stop, wait, show, clear, set, help or quit",
          command)};
    }
  }

  void set(std::istream& words) {
    expect_running(false, "set");
    std::string name;
    std::string value;
    std::getline(words >> name >> std::ws, value);
    value.erase(value.find_last_not_of(" \t\r") + 1);
    perf::Settings changed = settings_;
    config::apply_named(perf::setting_options(), changed,
                        name.starts_with("--") ? name : "--" + name, value);
    client_.check(changed);
    settings_ = std::move(changed);
  }

  void expect_running(bool wanted, const std::string& command) const {
    if (client_.is_running() == wanted) return;
    throw config::UsageError{command + (wanted ? ": nothing is running; expected start first"
                                               : ": a run is going; expected stop first")};
  }

  PerfClient& client_;
  perf::Settings settings_;
  bool as_json_;
  const os::Descriptor& stop_;
  perf::LineReader input_{STDIN_FILENO, stop_};
  bool owes_prompt_ = true;
  bool is_leaving_ = false;
};

}  // namespace

bool obey_commands(PerfClient& client, const perf::Settings& settings, bool as_json,
                   const os::Descriptor& stop) {
  return Prompt{client, settings, as_json, stop}.run();
}

}  // namespace spindrift::app
