#include "launch/private_engine.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include "launch/keeper.hpp"
#include "node/detach.hpp"
#include "os/alarm.hpp"
#include "os/error.hpp"
#include "os/poller.hpp"

namespace spindrift::launch {

void LeasedEngine::await_exit() const {
  if (exit) os::wait_readable(exit, max_handover);
}

LeasedEngine start_private_engine(control::Lifetime lifetime, const node::RunDirectory& directory,
                                  const std::function<void(node::Service)>& serve,
                                  const os::Descriptor& kept) {
  auto [ours, theirs] = os::socket_pair();
  os::Descriptor parting = os::create_alarm();
  const pid_t process = os::check(::fork(), "fork");
  if (process == 0) {
    int status = EXIT_SUCCESS;
    try {
      node::detach("spindrift-engine",
                   {theirs.get(), parting.get(), kept.get(), directory.lock().get()});
      node::prepare_process();
      node::Service service{directory.path(), lifetime, std::move(theirs), std::move(parting)};
      if (directory.was_made()) service.admits = is_kept_by_root;
      serve(std::move(service));
    } catch (const std::exception& error) {
      fmt::print(stderr, "spindrift: engine: {}\n", error.what());
      status = EXIT_FAILURE;
    }
    directory.remove();
    ::_exit(status);
  }
  theirs = {};
  LeasedEngine started{process, client::Connection{std::move(ours)}, std::move(parting)};
  try {
    started.lease.call(abi::TakeLease{});
  } catch (const std::system_error&) {
    ::waitpid(process, nullptr, 0);
    directory.remove();
    throw std::runtime_error("the engine did not start");
  }
  return started;
}

}  // namespace spindrift::launch
