// Prints the time, in nanoseconds, that a cache line takes to go from one of the first two CPUs to
// the other and back. A virtual machine's CPUs move, and throughput between them follows this.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "os/scheduling.hpp"

int main() {
  constexpr int trips = 1000;
  constexpr int samples = 15;
  const std::vector<unsigned> cpus = spindrift::os::allowed_cpus();
  if (cpus.size() < 2) {
    std::fputs("core-distance: expected at least two CPUs\n", stderr);
    return EXIT_FAILURE;
  }
  alignas(64) std::atomic<bool> is_away = false;
  const std::jthread far_end{[&] {
    spindrift::os::run_only_on({cpus[1]});
    for (int trip = 0; trip < samples * trips; ++trip) {
      while (!is_away.load(std::memory_order_acquire)) {
      }
      is_away.store(false, std::memory_order_release);
    }
  }};
  spindrift::os::run_only_on({cpus[0]});
  std::array<std::chrono::duration<double, std::nano>, samples> times{};
  for (auto& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int trip = 0; trip < trips; ++trip) {
      is_away.store(true, std::memory_order_release);
      while (is_away.load(std::memory_order_acquire)) {
      }
    }
    time = std::chrono::steady_clock::now() - start;
  }
  std::ranges::sort(times);
  std::printf("%.0f\n", times[samples / 2].count() / trips);
}
