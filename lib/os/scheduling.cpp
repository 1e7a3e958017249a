#include "os/scheduling.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <utility>

#include "os/error.hpp"

namespace spindrift::os {
namespace {

constexpr Duration default_slice{};
constexpr Duration short_slice = 100us;

/// It makes system calls only for a change.
void set_time_slice(Duration slice) {
  struct SchedulingAttributes {
    std::uint32_t size = sizeof(SchedulingAttributes);
    std::uint32_t policy = SCHED_OTHER;
    std::uint64_t flags = 0;
    std::int32_t nice = 0;
    std::uint32_t priority = 0;
    std::int64_t runtime_ns = 0;
    std::uint64_t deadline_ns = 0;
    std::uint64_t period_ns = 0;
  };
  thread_local Duration current = default_slice;
  if (std::exchange(current, slice) == slice || ::sched_getscheduler(0) != SCHED_OTHER) return;
  const SchedulingAttributes attributes{.nice = ::getpriority(PRIO_PROCESS, 0),
                                        .runtime_ns = slice.count()};
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

std::vector<unsigned> allowed_cpus() {
  cpu_set_t set;
  check(::sched_getaffinity(0, sizeof set, &set), "sched_getaffinity");
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<unsigned> allowed_cpus_on(int node) {
  const std::string prefix = "/sys/devices/system/node/node" + std::to_string(node) + "/cpu";
  std::vector<unsigned> cpus = allowed_cpus();
  std::erase_if(cpus, [&](unsigned cpu) {
    return ::access((prefix + std::to_string(cpu)).c_str(), F_OK) != 0;
  });
  return cpus;
}

void run_only_on(const std::vector<unsigned>& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const unsigned cpu : cpus) CPU_SET(cpu, &set);
  check(::sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
}

Duration thread_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds{time.tv_sec} + Duration{time.tv_nsec};
}

void ask_for_precise_timers() { ::prctl(PR_SET_TIMERSLACK, 1000); }

void ask_for_prompt_wakeups() { set_time_slice(short_slice); }

void yield_as_an_equal() {
  set_time_slice(default_slice);
  ::sched_yield();
}

}  // namespace spindrift::os
