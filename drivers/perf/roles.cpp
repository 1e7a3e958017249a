#include "perf/roles.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "node/service.hpp"
#include "node/stop_signals.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/poller.hpp"
#include "os/scheduling.hpp"
#include "os/tcp.hpp"

namespace spindrift::perf {
namespace {

/// Signals must be blocked before DPDK starts its threads.
os::Descriptor take_signals() {
  node::prepare_process();
  os::ask_for_precise_timers();
  os::ask_for_prompt_wakeups();  // This thread shares a CPU with a polling one.
  return node::watch_stop_signals();
}

/// Gives none once a signal has come.
os::Descriptor next_client(const os::Descriptor& listener, const os::Descriptor& signals) {
  for (;;) {
    std::array waiting{pollfd{signals.get(), POLLIN, 0}, pollfd{listener.get(), POLLIN, 0}};
    os::check(os::poll_within(waiting, {}), "poll");
    if (waiting.front().revents != 0) return {};
    if (os::Descriptor client{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)})
      return client;
  }
}

/// A local pair's server has a process of its own. It ends whenever its socket closes.
class LocalServer : NonMovable {
 public:
  LocalServer(Trunks& trunks, const node::KeyFile& key_file) {
    std::array<int, 2> ends{};
    os::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    socket_ = os::Descriptor{ends[0]};
    const os::Descriptor theirs{ends[1]};
    process_ = os::check(::fork(), "fork");
    if (process_ != 0) return;
    socket_ = {};
    try {
      serve(theirs, *join_fabric(trunks, Side::server, key_file), {});
    } catch (const std::exception& error) {
      os::log(fmt::format("server: {}", error.what()));
    }
    ::_exit(EXIT_SUCCESS);
  }
  ~LocalServer() {
    socket_ = {};
    ::waitpid(process_, nullptr, 0);
  }

  os::Descriptor take_socket() { return std::move(socket_); }

 private:
  os::Descriptor socket_;
  pid_t process_ = 0;
};

bool run_local_pair(const Placement& placement, const Director& direct) {
  const os::Descriptor signals = take_signals();
  Trunks trunks = create_trunks(placement.cores.value_or(1));
  LocalServer process{trunks, placement.key_file};
  const auto port = join_fabric(trunks, Side::client, placement.key_file);
  Server server{process.take_socket()};
  return direct(*port, server, signals);
}

}  // namespace

void run_server(const Placement& placement) {
  const os::Descriptor signals = take_signals();
  const auto port = open_port(placement);
  // It listens only now, because some virtual ports cannot start before their peer has.
  const os::Descriptor listener =
      os::listen_on(placement.listen_address, static_cast<std::uint16_t>(placement.tcp_port));
  os::log(fmt::format("waiting for clients on TCP port {}", os::port_of(listener)));
  while (const os::Descriptor client = next_client(listener, signals)) {
    try {
      serve(client, *port, signals);
    } catch (const Interrupted&) {
      return;
    } catch (const std::runtime_error& error) {
      os::log(fmt::format("dropped a client: {}", error.what()));
    }
    if (placement.serves_once) return;
  }
}

bool run_client(const Placement& placement, const Director& direct) {
  if (placement.is_local_pair()) return run_local_pair(placement, direct);
  os::Descriptor socket =
      os::connect_to(placement.server, static_cast<std::uint16_t>(placement.tcp_port));
  const os::Descriptor signals = take_signals();
  const auto port = open_port(placement);
  Server server{std::move(socket)};
  return direct(*port, server, signals);
}

}  // namespace spindrift::perf
