#include "service.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "control/run_directory.hpp"
#include "control/statistics.hpp"
#include "control/sysfs_tree.hpp"
#include "ethdev/telemetry_commands.hpp"
#include "monitor/http_endpoint.hpp"
#include "monitor/metrics.hpp"
#include "monitor/recorder.hpp"
#include "os/error.hpp"
#include "os/scheduling.hpp"
#include "stop_signals.hpp"

namespace spindrift::app {

void prepare_process() {
  block_stop_signals();
  std::signal(SIGPIPE, SIG_IGN);
  ::umask(022);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

void silence(int descriptor) {
  const os::Descriptor null{os::check(::open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null")};
  ::dup2(null.get(), descriptor);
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
  const auto statistics = [&](const control::Server& server, const control::Entrance& viewer,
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
    endpoint.emplace(std::move(metrics), [&] { return monitor::metrics_text(subjects); });

  using Logged = control::FailureLog::Scope;
  const Logged logged =
      lifetime == control::Lifetime::until_stopped ? Logged::all : Logged::unasked;
  control::Server server{
      crew,
      {directory, lifetime, std::move(founder), watch_stop_signals(), statistics, &board, logged}};
  // The directory's own permissions say who may come in.
  std::filesystem::permissions(directory / queue::socket_name, std::filesystem::perms{0666});
  if (on_ready) on_ready(server);
  // A shared engine may outlive the command whose standard error this is.
  if (lifetime == control::Lifetime::with_last_user) silence(STDERR_FILENO);
  duties.serve = [&](std::optional<Duration> limit) {
    server.serve(limit);
    return server.is_wanted();
  };
  crew.run(duties);
}

}  // namespace spindrift::app
