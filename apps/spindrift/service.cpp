#include "service.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "control/linger.hpp"
#include "control/run_directory.hpp"
#include "control/statistics.hpp"
#include "control/sysfs_tree.hpp"
#include "detach.hpp"
#include "ethdev/telemetry_commands.hpp"
#include "keeper.hpp"
#include "monitor/http_endpoint.hpp"
#include "monitor/metrics.hpp"
#include "monitor/recorder.hpp"
#include "node/handover.hpp"
#include "os/error.hpp"
#include "os/scheduling.hpp"
#include "stop_signals.hpp"

namespace spindrift::app {

namespace {

/// Turns the clients away, and keeps the cores at work until the peers have their last ACKs.
class Linger {
 public:
  Linger(control::Crew& crew, control::Server& server) : crew_(crew) {
    const control::Crew::Pause pause{crew};
    server.close();
    end_ = std::chrono::steady_clock::now() + control::linger_time(crew.engine());
  }

  bool goes_on(std::optional<Duration> limit) const {
    {
      const control::Crew::Pause pause{crew_};
      for (const auto& core : crew_.engine().cores()) core->poll();
      if (control::has_nothing_in_flight(crew_.engine())) return false;
    }
    // The poller would not wait at all, since the reason to stop is still readable.
    std::this_thread::sleep_for(std::min<Duration>(limit.value_or(1ms), 1ms));
    return std::chrono::steady_clock::now() < end_;
  }

 private:
  control::Crew& crew_;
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
  std::filesystem::path root = control::sysfs_root(directory);
  std::filesystem::create_directory(root);
  return root;
}

void Service::serve(control::Crew& crew, control::Crew::Duties duties,
                    const fabric::Counters* fabric,
                    const std::function<void(control::Server&)>& on_ready) && {
  control::write_sysfs_tree(control::sysfs_root(directory), crew.engine());
  const auto statistics = [&](const control::Server& server, const control::Viewer& viewer,
                              const queue::ReadStatistics& wanted) {
    return control::statistics_json(crew.engine(), server, viewer, wanted, fabric);
  };
  control::CounterBoard board{crew.engine()};
  duties.board = &board;
  monitor::Subjects subjects;
  for (const auto& device : crew.engine().devices()) {
    subjects.emplace_back(*device, board, control::sysfs_root(directory));
    if (complete) complete(subjects.size() - 1, subjects.back());
  }
  // Threads inherit this, and each core then picks its own.
  if (!spare_cpus.empty()) os::run_only_on(spare_cpus);
  const monitor::Recorder recorder{subjects, board};
  const ethdev::TelemetryCommands telemetry{subjects};
  std::optional<monitor::HttpEndpoint> endpoint;
  if (metrics)
    endpoint.emplace(std::move(metrics),
                     std::bind_front(monitor::metrics_text, std::cref(subjects)));

  using Logged = control::FailureLog::Scope;
  const Logged logged =
      lifetime == control::Lifetime::until_stopped ? Logged::all : Logged::unasked;
  // The directory's own permissions say who may come in. A user who found the socket closed, even
  // for a moment, would take the daemon for someone else's.
  const mode_t mask = ::umask(0111);
  const bool opens =
      may_open_directory && ::geteuid() == 0 &&
      std::filesystem::status(directory).permissions() == std::filesystem::perms::owner_all;
  control::Server server{crew,
                         {directory, lifetime, std::move(founder), watch_stop_signals(), statistics,
                          &board, logged, opens ? is_kept_by_root : nullptr}};
  ::umask(mask);
  // A default ACL would have overruled the mask.
  std::filesystem::permissions(directory / queue::socket_name, std::filesystem::perms{0666});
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
    if (fabric == nullptr) linger.emplace(crew, server);
    return linger.has_value();
  };
  crew.run(duties);
}

}  // namespace spindrift::app
