// Where and how the calling thread runs.
#pragma once

#include <vector>

#include "base/units.hpp"

namespace spindrift::os {

std::vector<unsigned> allowed_cpus();
/// Those of the allowed ones that are on a NUMA node.
std::vector<unsigned> allowed_cpus_on(int node);
void run_only_on(const std::vector<unsigned>& cpus);

/// Returns how long the thread has run.
Duration thread_cpu_time();

/// Linux otherwise lets a timeout run 50 µs over.
void ask_for_precise_timers();
/// Applications spin, so a woken engine has to take a core from one. Linux 6.12 and later let a
/// thread do that, with no privilege, if it asks for short time slices.
void ask_for_prompt_wakeups();
/// Gives the processor to another thread that is ready. It ends prompt wake-ups: a yield forfeits
/// one slice, so a thread with short ones would have to yield many times for each of the other's.
void yield_as_an_equal();

}  // namespace spindrift::os
