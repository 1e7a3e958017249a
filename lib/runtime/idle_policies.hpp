// What a core that has a thread of its own does when it runs out of work. One that an application's
// calls drive has its policy in drivers/host/in_process.
#pragma once

#include <memory>

#include "runtime/poll_loop.hpp"

namespace spindrift::runtime {

enum class Idle : std::uint8_t {
  sleep,           // It polls on for a moment, and then sleeps until there is work.
  spin,            // It has a CPU to itself.
  spin_and_yield,  // It never sleeps, but shares its CPU.
};

/// A sleep costs about this much, so a core spins through a shorter one.
inline constexpr Duration min_sleep = 15us;

/// A core that spins gives its CPU away after so many bursts without work.
inline constexpr unsigned idle_bursts_before_yield = 64;

/// Call it on the loop's thread.
std::unique_ptr<IdlePolicy> create_idle_policy(Idle idle, PollLoop& loop);

}  // namespace spindrift::runtime
