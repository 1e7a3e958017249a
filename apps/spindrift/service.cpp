#include "service.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <csignal>

#include "control/run_directory.hpp"
#include "control/statistics.hpp"
#include "control/sysfs_tree.hpp"
#include "os/error.hpp"

namespace spindrift::app {
namespace {

sigset_t stop_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) ::sigaddset(&signals, signal);
  return signals;
}

}  // namespace

void prepare_process() {
  sigset_t blocked = stop_signals();
  // A blocked signal arrives even if it was to be ignored, which would defeat nohup.
  struct sigaction hang_up {};
  ::sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler == SIG_IGN) ::sigdelset(&blocked, SIGHUP);
  ::sigaddset(&blocked, SIGPIPE);
  ::sigprocmask(SIG_BLOCK, &blocked, nullptr);
  ::umask(022);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

os::Descriptor watch_stop_signals() {
  const sigset_t signals = stop_signals();
  return os::Descriptor{os::check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd")};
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
  const auto statistics = [&](const control::Server& server, const control::Entrance& viewer) {
    return control::statistics_json(crew.engine(), server, viewer, fabric);
  };
  control::Server server{
      crew, {directory, lifetime, std::move(founder), watch_stop_signals(), statistics}};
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
