// This is `spindrift sim`. See doc/simulator.md.
#include "command.hpp"

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <mutex>

#include "launch/output_file.hpp"
#include "os/log.hpp"
#include "sim/memory_guard.hpp"
#include "sim/reports.hpp"
#include "sim/scenario_file.hpp"

namespace spindrift::app {
namespace simulator {
namespace {

struct Request {
  std::string file{};
  std::vector<Override> overrides{};
  bool as_json = false;
  std::string report_file{};
};

/// It shows on standard error, if that is a terminal.
class ProgressBar : NonMovable {
 public:
  explicit ProgressBar(std::size_t runs) : shares_(runs) {}
  ~ProgressBar() {
    if (shown_ >= 0) std::fputs("\r\033[K", stderr);
  }

  /// Any thread may call this.
  void set(std::size_t run, double share) {
    if (!is_visible_) return;
    const std::scoped_lock lock{mutex_};
    const double before = std::exchange(shares_[run], std::min(share, 1.0));
    sum_ += shares_[run] - before;
    const auto percent =
        static_cast<int>(std::lround(100 * sum_ / static_cast<double>(shares_.size())));
    if (std::exchange(shown_, percent) == percent) return;
    fmt::print(stderr, "\r[{:<40}] {:3}%", std::string(percent * 40 / 100, '#'), percent);
  }

 private:
  bool is_visible_ = ::isatty(STDERR_FILENO) != 0;
  std::mutex mutex_;
  std::vector<double> shares_;
  double sum_ = 0;
  int shown_ = -1;
};

void run_with_progress(Study& study) {
  ProgressBar bar{study.runs.size()};
  sim::run_study(study, [&](std::size_t run, double share) { bar.set(run, share); });
}

config::Setting<Request> key_option(const char* name, const char* placeholder, const char* meaning,
                                    const char* key) {
  return {{name, placeholder, meaning}, "", [=](Request& request, const std::string& text) {
            request.overrides.push_back({name, key, text});
            return true;
          }};
}

bool read_override(Request& request, const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) return false;
  request.overrides.push_back({"--set", text.substr(0, equals), text.substr(equals + 1)});
  return true;
}

const config::Schema<Request>& options() {
  static const config::Schema<Request> all{
      key_option("--seed", "N", "Seed of all chances (the scenario's, or 1)", "seed"),
      key_option("--cc", "NAME", "Congestion control, or a plug-in's path, for every run",
                 "hosts.cc"),
      {{"--set", "KEY=VALUE", "Change a key for every run; may be repeated"},
       "a key and its value, such as fabric.rate=25G",
       read_override},
      {{"--report", "FILE", "Write a web page with plots"},
       config::output_file(),
       &Request::report_file}};
  return all;
}

void simulate(const Request& request) {
  if (request.file.empty())
    throw config::UsageError{"sim: no scenario; expected `spindrift sim SCENARIO.toml`"};
  launch::check_output("--report", request.report_file);
  if (std::error_code ignored;
      std::filesystem::equivalent(request.file, request.report_file, ignored))
    throw config::UsageError{"--report: it names the scenario; expected another file"};
  const sim::MemoryGuard guard;
  Study study = read_study(request.file, request.overrides);
  run_with_progress(study);
  for (const Run& each : study.runs) {
    for (const std::string& notice : each.results.notices) os::log(each.name + ": " + notice);
  }
  os::write_all(STDOUT_FILENO, request.as_json ? as_json(study) : as_text(study));
  if (request.report_file.empty()) return;
  try {
    os::write_all(launch::open_output(request.report_file).get(), as_html(study));
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "--report");
  }
}

class SimCommand final : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add_operand("SCENARIO", request_.file, "A TOML file");
    parser.add_options(options(), request_);
    parser.add_flag("--json", request_.as_json, "Print the results as JSON");
  }

  bool run(const Invocation& /*invocation*/) override {
    simulate(request_);
    return true;
  }

 private:
  Request request_;
};

}  // namespace
}  // namespace simulator

std::unique_ptr<Command> sim_command() { return std::make_unique<simulator::SimCommand>(); }

}  // namespace spindrift::app
