#include "verbs/process.hpp"

#include <pthread.h>

#include <cstdlib>
#include <memory>

namespace spindrift::verbs {

Process& Process::get() {
  static Process* const process = [] {
    const auto before = [] { get().mutex.lock(); };
    const auto in_parent = [] { get().mutex.unlock(); };
    const auto in_child = [] {
      ++forks;
      get().cm.reset();
      get().mutex.unlock();
    };
    ::pthread_atfork(before, in_parent, in_child);
    return std::make_unique<Process>().release();
  }();
  return *process;
}

const char* run_directory() { return std::getenv(queue::run_directory_variable); }

}  // namespace spindrift::verbs
