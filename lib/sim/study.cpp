#include "sim/study.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include "os/scheduling.hpp"
#include "sim/experiment.hpp"

namespace spindrift::sim {
namespace {

/// Uses a thread for each CPU, or as many as can be had. TBB and OpenMP abort if one is refused.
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

}  // namespace

void run_study(Study& study, const std::function<void(std::size_t, double)>& on_progress) {
  in_parallel(study.runs.size(), [&](std::size_t index) {
    Run& run = study.runs[index];
    run.results = run_experiment(run.scenario, [&](double share) { on_progress(index, share); });
    run.summary.emplace(run.scenario, run.results);
    on_progress(index, 1);
  });
}

}  // namespace spindrift::sim
