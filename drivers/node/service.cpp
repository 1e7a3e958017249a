#include "node/service.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "host/process/address_space.hpp"
#include "monitor/http_endpoint.hpp"
#include "monitor/metrics.hpp"
#include "monitor/recorder.hpp"
#include "monitor/sysfs_tree.hpp"
#include "net/dpdk/telemetry_commands.hpp"
#include "node/detach.hpp"
#include "node/handover.hpp"
#include "node/run_directory.hpp"
#include "node/stop_signals.hpp"
#include "os/error.hpp"
#include "os/scheduling.hpp"
#include "runtime/linger.hpp"

namespace spindrift::node {

namespace {

/// Polls the cores from this thread until the peers have their last ACKs.
void linger(runtime::CoreRuntime& runtime) {
  for (const runtime::Linger linger{runtime}; !linger.is_drained() && !linger.has_expired();) {
    runtime.wait_for_events(Duration{});  // The last datagrams may be waiting for a handshake.
    std::this_thread::sleep_for(100us);
  }
}

}  // namespace

void prepare_process() {
  block_stop_signals();
  std::signal(SIGPIPE, SIG_IGN);
  ::umask(022);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

void hide_memory() { os::check(::prctl(PR_SET_DUMPABLE, 0), "prctl"); }

std::filesystem::path Service::make_sysfs_root() const {
  std::filesystem::path root = sysfs_root(directory);
  std::filesystem::create_directory(root);
  return root;
}

void Service::serve(Node& node, const std::function<void()>& on_ready) && {
  engine::Engine& engine = node.engine();
  if (std::ranges::any_of(engine.devices(),
                          [](const auto& each) { return each->config().has_key(); }))
    hide_memory();
  monitor::write_sysfs_tree(sysfs_root(directory), engine);
  monitor::CounterBoard board{engine};
  for (const auto& core : engine.cores())
    node.runtime().loop(core->index).set_publisher([&board, index = core->index] {
      board.publish(index);
    });
  monitor::Subjects subjects;
  for (const auto& device : engine.devices()) {
    monitor::Subject subject{*device, board, sysfs_root(directory)};
    node.backend().complete(*device, subject);
    subjects.add(std::move(subject));
  }
  // New threads inherit this affinity, and each core then picks its own.
  if (!spare_cpus.empty()) os::run_only_on(spare_cpus);
  const monitor::Recorder recorder{subjects, board};
  const dpdk::TelemetryCommands telemetry{subjects};
  std::optional<monitor::HttpEndpoint> endpoint;
  if (metrics)
    endpoint.emplace(std::move(metrics),
                     std::bind_front(monitor::metrics_text, std::cref(subjects)));

  using Logged = monitor::FailureLog::Scope;
  const Logged logged =
      lifetime == control::Lifetime::until_stopped ? Logged::all : Logged::unasked;
  // The directory's own permissions say who may come in. A user who found the socket closed, even
  // for a moment, would take the daemon for someone else's.
  const mode_t mask = ::umask(0111);
  const bool opens =
      admits != nullptr && ::geteuid() == 0 &&
      std::filesystem::status(directory).permissions() == std::filesystem::perms::owner_all;
  control::Server server{
      node.runtime(),
      {directory, lifetime, std::move(founder), watch_stop_signals(), host::open_address_space,
       node.fabric_counters(), &board, logged, opens ? admits : nullptr, std::move(reload)}};
  ::umask(mask);
  // A default ACL would have overruled the mask.
  std::filesystem::permissions(directory / abi::socket_name, std::filesystem::perms{0666});
  if (opens) std::filesystem::permissions(directory, std::filesystem::perms{0711});
  if (lifetime == control::Lifetime::with_last_user) offer_directory(server, directory);
  if (parting) {
    server.watch(parting, [&](const os::Descriptor& alarm) {
      eventfd_t rings = 0;
      ::eventfd_read(alarm.get(), &rings);
      silence(STDERR_FILENO);
      engine.control().call(0, on_parting);
    });
  }
  node.backend().attach(server);
  {
    // This goes after the cores have stopped, and also if anything throws.
    struct Tenancies : NonMovable {
      explicit Tenancies(Backend& of) : backend(of) {}
      ~Tenancies() { backend.stop_tenants(); }
      Backend& backend;
    } const tenancies{node.backend()};
    node.backend().start_tenants(server, board, subjects);
    const runtime::CoreRuntime::Threads cores = node.start();
    if (on_ready) on_ready();
    // A shared engine may outlive the command whose standard error this is.
    if (lifetime == control::Lifetime::with_last_user) silence(STDERR_FILENO);
    os::ask_for_precise_timers();
    os::ask_for_prompt_wakeups();
    while (server.is_wanted()) server.serve({});
  }
  // The cores have stopped, so all clients go at one instant. None sees another's end as an error.
  server.close();
  // A lab's peers end with it.
  if (node.backend().fabric() == nullptr) linger(node.runtime());
}

}  // namespace spindrift::node
