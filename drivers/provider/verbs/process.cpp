#include "provider/verbs/process.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <memory>

#include "abi/absence.hpp"
#include "base/mistake.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "provider/verbs/page_watch.hpp"

namespace spindrift::verbs {
namespace {

/// Null unless the engine is to be in this process.
const char* engine_library(const std::string& directory) {
  const char* library = ::secure_getenv(abi::engine_library_variable);
  const std::string in_process = directory + "/" + abi::in_process_directory_name;
  return library != nullptr && ::access(in_process.c_str(), F_OK) == 0 ? library : nullptr;
}

abi::InProcessEngine* start_engine(const char* library, const char* directory) {
  void* loaded = ::dlopen(library, RTLD_NOW | RTLD_LOCAL);
  void* start = loaded != nullptr ? ::dlsym(loaded, abi::start_engine_symbol) : nullptr;
  if (start == nullptr) {
    os::log(std::string{"cannot load the engine: "} + ::dlerror());
    fail(ENODEV, "no engine");
  }
  auto* engine = reinterpret_cast<abi::StartEngine>(start)(directory);
  if (engine == nullptr) os::check(-1, "the engine did not start");
  return engine;
}

client::Connection connect_to(const std::string& directory) {
  try {
    return client::Connection{directory};
  } catch (const std::system_error& error) {
    const auto reason = abi::explain_absence(directory, error.code().value());
    if (reason.front() == '\0') throw;
    fail_because(error.code().value(), reason.data());
  }
}

}  // namespace

Process& Process::get() {
  static Process* const process = [] {
    const auto before = [] {
      get().mutex.lock();
      get().libraries_mutex.lock();
      get().objects_mutex.lock();
    };
    const auto in_parent = [] {
      get().objects_mutex.unlock();
      get().libraries_mutex.unlock();
      get().mutex.unlock();
    };
    const auto in_child = [] {
      get().objects_mutex.unlock();
      get().libraries_mutex.unlock();
      ++forks;
      get().cm.reset();
      PageWatch::forsake();
      if (auto* engine = std::exchange(get().in_process, nullptr)) engine->forsake();
      get().mutex.unlock();
    };
    ::pthread_atfork(before, in_parent, in_child);
    return std::make_unique<Process>().release();
  }();
  return *process;
}

client::Connection Process::connect() {
  if (!hosted_directory.empty()) return connect_to(hosted_directory);
  const char* directory = run_directory();
  if (directory == nullptr)
    fail_because(ENODEV, abi::run_directory_variable, " is not set; use `spindrift run`");
  const char* library = engine_library(directory);
  if (library == nullptr) return connect_to(directory);
  in_process = start_engine(library, directory);
  hosted_directory = in_process->directory();
  return connect_to(hosted_directory);
}

const char* run_directory() { return std::getenv(abi::run_directory_variable); }

}  // namespace spindrift::verbs
