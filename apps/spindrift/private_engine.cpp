#include "private_engine.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>

#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::app {
namespace {

/// Leaves the user's terminal and files, so that neither waits for the engine nor disturbs it.
void detach(std::initializer_list<int> kept) {
  ::setsid();
  ::prctl(PR_SET_NAME, "spindrift-engine");
  for (const int descriptor : os::open_descriptors()) {
    if (descriptor > STDERR_FILENO && std::ranges::count(kept, descriptor) == 0)
      ::close(descriptor);
  }
  os::check(::chdir("/"), "chdir");
  silence(STDIN_FILENO);
  silence(STDOUT_FILENO);
}

}  // namespace

LeasedEngine start_private_engine(control::Lifetime lifetime,
                                  const control::RunDirectory& directory,
                                  const std::function<void(Service)>& serve,
                                  const os::Descriptor& kept) {
  auto [ours, theirs] = os::socket_pair();
  const pid_t process = os::check(::fork(), "fork");
  if (process == 0) {
    int status = EXIT_SUCCESS;
    try {
      detach({theirs.get(), kept.get(), directory.lock().get()});
      prepare_process();
      serve({directory.path(), lifetime, std::move(theirs)});
    } catch (const std::exception& error) {
      fmt::print(stderr, "spindrift: engine: {}\n", error.what());
      status = EXIT_FAILURE;
    }
    directory.remove();
    ::_exit(status);
  }
  theirs = {};
  LeasedEngine started{process, queue::Connection{std::move(ours)}};
  try {
    started.lease.call(queue::TakeLease{});
  } catch (const std::system_error&) {
    ::waitpid(process, nullptr, 0);
    directory.remove();
    throw std::runtime_error("the engine did not start");
  }
  return started;
}

}  // namespace spindrift::app
