#include "node/service.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "control/statistics.hpp"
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

/// Turns the clients away, and keeps the cores at work until the peers have their last ACKs.
class Linger {
 public:
  Linger(runtime::CoreRuntime& runtime, control::Server& server) : runtime_(runtime) {
    const runtime::CoreRuntime::Pause pause{runtime};
    server.close();
    end_ = std::chrono::steady_clock::now() + runtime::linger_time(runtime.engine());
  }

  bool goes_on(std::optional<Duration> limit) const {
    {
      const runtime::CoreRuntime::Pause pause{runtime_};
      for (const auto& core : runtime_.engine().cores()) core->poll();
      if (runtime::has_nothing_in_flight(runtime_.engine())) return false;
    }
    // The poller would not wait at all, since the reason to stop is still readable.
    std::this_thread::sleep_for(std::min<Duration>(limit.value_or(1ms), 1ms));
    return std::chrono::steady_clock::now() < end_;
  }

 private:
  runtime::CoreRuntime& runtime_;
  std::chrono::steady_clock::time_point end_;
};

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

std::filesystem::path Service::make_sysfs_root() const {
  std::filesystem::path root = sysfs_root(directory);
  std::filesystem::create_directory(root);
  return root;
}

void Service::serve(runtime::CoreRuntime& runtime, runtime::CoreRuntime::Duties duties,
                    const fabric::Counters* fabric,
                    const std::function<void(control::Server&)>& on_ready) && {
  monitor::write_sysfs_tree(sysfs_root(directory), runtime.engine());
  const auto statistics = [&](const control::Server& server, const control::Viewer& viewer,
                              const abi::ReadStatistics& wanted) {
    return control::statistics_json(runtime.engine(), server, viewer, wanted, fabric);
  };
  monitor::CounterBoard board{runtime.engine()};
  duties.board = &board;
  monitor::Subjects subjects;
  for (const auto& device : runtime.engine().devices()) {
    subjects.emplace_back(*device, board, sysfs_root(directory));
    if (complete) complete(subjects.size() - 1, subjects.back());
  }
  // Threads inherit this, and each core then picks its own.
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
  control::Server server{runtime,
                         {directory, lifetime, std::move(founder), watch_stop_signals(), statistics,
                          host::open_address_space, &board, logged, opens ? admits : nullptr}};
  ::umask(mask);
  // A default ACL would have overruled the mask.
  std::filesystem::permissions(directory / abi::socket_name, std::filesystem::perms{0666});
  if (opens) std::filesystem::permissions(directory, std::filesystem::perms{0711});
  if (lifetime == control::Lifetime::with_last_user) offer_directory(server, directory);
  if (parting) {
    server.watch(parting, [this](const os::Descriptor& alarm) {
      eventfd_t rings = 0;
      ::eventfd_read(alarm.get(), &rings);
      silence(STDERR_FILENO);
      on_parting();
    });
  }
  if (on_ready) on_ready(server);
  // A shared engine may outlive the command whose standard error this is.
  if (lifetime == control::Lifetime::with_last_user) silence(STDERR_FILENO);
  std::optional<Linger> linger;
  duties.serve = [&](std::optional<Duration> limit) {
    if (linger) return linger->goes_on(limit);
    server.serve(limit);
    if (server.is_wanted()) return true;
    // A lab's peers end with it.
    if (fabric == nullptr) linger.emplace(runtime, server);
    return linger.has_value();
  };
  runtime.run(duties);
}

}  // namespace spindrift::node
