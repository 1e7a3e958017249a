#include "sim/simulator.hpp"

#include <unistd.h>

#include <atomic>
#include <cmath>
#include <future>
#include <mutex>

#include "launch/output_file.hpp"
#include "node/config/algorithm_choice.hpp"
#include "os/log.hpp"
#include "os/scheduling.hpp"
#include "sim/experiment.hpp"
#include "sim/memory_guard.hpp"
#include "sim/scenario_file.hpp"

namespace spindrift::app::simulator {
namespace {

/// On standard error, if that is a terminal.
class ProgressBar : NonMovable {
 public:
  explicit ProgressBar(std::size_t runs) : shares_(runs) {}
  ~ProgressBar() {
    if (shown_ >= 0) std::fputs("\r\033[K", stderr);
  }

  /// From any thread.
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

/// On a thread for each CPU, or on as many as can be had. TBB and OpenMP abort if one is refused.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& task) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    try {
      for (std::size_t index = next++; index < count; index = next++) task(index);
    } catch (...) {
      next = count;
      throw;
    }
  };
  // With both policies allowed, work that gets no thread is left to get(), which finds it done.
  std::vector<std::future<void>> helpers(
      std::max<std::size_t>(std::min(count, os::allowed_cpus().size()), 1) - 1);
  for (auto& helper : helpers)
    helper = std::async(std::launch::async | std::launch::deferred, work);
  work();
  for (auto& helper : helpers) helper.get();
}

void run_all(std::vector<Run>& runs) {
  ProgressBar bar{runs.size()};
  const auto run_one = [&](std::size_t index) {
    Run& run = runs[index];
    run.results = sim::run_experiment(run.scenario, [&](double share) { bar.set(index, share); });
    run.summary.emplace(run.scenario, run.results);
    bar.set(index, 1);
  };
  in_parallel(runs.size(), run_one);
}

config::Setting<Request> key_option(const char* name, const char* placeholder, const char* meaning,
                                    const char* key) {
  return {{name, placeholder, meaning}, "", [=](Request& request, const std::string& text) {
            request.settings.push_back({name, key, text});
            return true;
          }};
}

bool read_setting(Request& request, const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) return false;
  request.settings.push_back({"--set", text.substr(0, equals), text.substr(equals + 1)});
  return true;
}

}  // namespace

const config::Schema<Request>& options() {
  static const config::Schema<Request> all{
      key_option("--seed", "N", "Seed of all chances (the scenario's, or 1)", "seed"),
      key_option("--cc", "NAME", "Congestion control, or a plug-in's path, for every run",
                 "hosts.cc"),
      {{"--set", "KEY=VALUE", "Change a key for every run; may be repeated"},
       "a key and its value, such as fabric.rate=25G",
       read_setting},
      {{"--report", "FILE", "Write a web page with plots"},
       config::output_file(),
       &Request::report_file}};
  return all;
}

void run(const Request& request) {
  if (request.file.empty())
    throw config::UsageError{"sim: no scenario; expected `spindrift sim SCENARIO.toml`"};
  launch::check_output("--report", request.report_file);
  if (std::error_code ignored;
      std::filesystem::equivalent(request.file, request.report_file, ignored))
    throw config::UsageError{"--report: it names the scenario; expected another file"};
  const MemoryGuard guard;
  Study study = read_study(request.file, request.settings);
  run_all(study.runs);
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

}  // namespace spindrift::app::simulator
