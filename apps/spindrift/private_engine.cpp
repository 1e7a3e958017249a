#include "private_engine.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include "detach.hpp"
#include "os/alarm.hpp"
#include "os/error.hpp"
#include "os/poller.hpp"

namespace spindrift::app {

void LeasedEngine::await_exit() const {
  if (exit) os::wait_readable(exit, longest_handover);
}

LeasedEngine start_private_engine(control::Lifetime lifetime,
                                  const control::RunDirectory& directory,
                                  const std::function<void(Service)>& serve,
                                  const os::Descriptor& kept) {
  auto [ours, theirs] = os::socket_pair();
  os::Descriptor parting = os::create_alarm();
  const pid_t process = os::check(::fork(), "fork");
  if (process == 0) {
    int status = EXIT_SUCCESS;
    try {
      detach("spindrift-engine", {theirs.get(), parting.get(), kept.get(), directory.lock().get()});
      prepare_process();
      Service service{directory.path(), lifetime, std::move(theirs), std::move(parting)};
      service.may_open_directory = directory.was_made();
      serve(std::move(service));
    } catch (const std::exception& error) {
      fmt::print(stderr, "spindrift: engine: {}\n", error.what());
      status = EXIT_FAILURE;
    }
    directory.remove();
    ::_exit(status);
  }
  theirs = {};
  LeasedEngine started{process, queue::Connection{std::move(ours)}, std::move(parting)};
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
