#include "launch/keeper.hpp"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <sstream>

#include "node/detach.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/poller.hpp"
#include "os/process.hpp"
#include "os/socket.hpp"

namespace spindrift::launch {
namespace {

constexpr const char* keeper_name = "spindrift-keep";
constexpr Duration grace = 2s;
/// A helper that ends with its command, as Open MPI's does, is not worth staying for.
constexpr Duration settling = 100ms;

/// The keeper sends these to the launcher, in the order of their kinds.
struct Report {
  enum class Kind : std::uint8_t { started, ended, ending_leftovers, stays, leaves };

  Kind kind = Kind::leaves;
  int value = 0;  // the command's id, and then its wait status
};

std::optional<Report> receive_report(const os::Descriptor& socket) {
  Report report;
  const auto size = os::retrying([&] { return ::recv(socket.get(), &report, sizeof report, 0); });
  return size == sizeof report ? std::optional{report} : std::nullopt;
}

/// The list includes zombies.
std::vector<pid_t> children_in(pid_t session) {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc", ignored}) {
    pid_t process = 0;
    std::istringstream{entry.path().filename()} >> process;
    if (process > 0 && os::parent_of(process) == ::getpid() && ::getsid(process) == session)
      found.push_back(process);
  }
  return found;
}

/// The reaper runs in the keeper's process.
class Reaper {
 public:
  Reaper(os::Descriptor launcher, const Keeper::Duties& duties)
      : launcher_(std::move(launcher)), duties_(duties) {}

  void run(const std::function<void()>& execute) {
    start(execute);
    await_command();
    const bool stays = await_leftovers();
    if (stays) duties_.on_stay();
    tell({stays ? Report::Kind::stays : Report::Kind::leaves});
    while (!wait(launcher_.get())) reap();
    for (bool has_lost_engine = false; !has_lost_engine && reap();)
      has_lost_engine = wait(duties_.lease);
    duties_.on_end();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void start(const std::function<void()>& execute) {
    // A signal that is meant for the launcher or the command must not take the engine away.
    sigset_t signals;
    ::sigfillset(&signals);
    ::sigprocmask(SIG_SETMASK, &signals, nullptr);
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGCHLD);
    endings_ = os::Descriptor{os::check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd")};
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    // The command waits until this function has closed the gate's other end. By then the keeper has
    // the name by which an engine knows it, and has left the launcher's process group.
    auto [gate, hold] = os::socket_pair();
    command_ = os::check(::fork(), "fork");
    if (command_ == 0) {
      hold = {};
      receive_report(gate);  // Nothing is ever sent.
      execute();
    }
    gate = {};
    tell({Report::Kind::started, command_});
    std::vector<int> kept = duties_.descriptors;
    kept.insert(kept.end(),
                {duties_.lease, duties_.listener, launcher_.get(), endings_.get(), hold.get()});
    node::detach(keeper_name, kept);
    node::silence(STDERR_FILENO);
  }

  void await_command() {
    for (int launcher = launcher_.get(); reap(), command_ != 0;) {
      if (!wait(launcher)) continue;
      ::kill(command_, SIGKILL);  // SIGKILL is the one signal that the launcher cannot pass on.
      launcher = -1;
    }
  }

  /// Returns whether any process is left.
  bool await_leftovers() {
    if (duties_.leftovers == Leftovers::end) end_leftovers();
    const Clock::time_point end = Clock::now() + settling;
    while (reap()) {
      const Duration left = end - Clock::now();
      if (left <= Duration{}) return true;
      wait(-1, left);
    }
    return false;
  }

  void end_leftovers() {
    // Nobody is waiting for them to finish if the launcher has been killed.
    const Clock::time_point start =
        Clock::now() - (os::has_hung_up(launcher_.get()) ? grace : Duration{});
    for (bool has_warned = false; reap(); wait(-1, 50ms)) {
      const std::vector<pid_t> leftovers = children_in(session_);
      if (leftovers.empty()) return;
      const Duration waited = Clock::now() - start;
      if (waited < grace) continue;
      if (!std::exchange(has_warned, true)) tell({Report::Kind::ending_leftovers});
      for (const pid_t each : leftovers) ::kill(each, waited >= 2 * grace ? SIGKILL : SIGTERM);
    }
  }

  /// Returns whether any child is still running.
  bool reap() {
    for (;;) {
      int status = 0;
      const pid_t ended = ::waitpid(-1, &status, WNOHANG);
      if (ended <= 0) return ended == 0;
      if (ended != command_) continue;
      command_ = 0;
      tell({Report::Kind::ended, status});
    }
  }

  /// Waits until a child ends, someone calls, or the socket hangs up. Returns whether it has hung
  /// up.
  bool wait(int socket, std::optional<Duration> timeout = {}) const {
    std::array<pollfd, 3> sources{
        {{endings_.get(), POLLIN, 0}, {socket, POLLRDHUP, 0}, {duties_.listener, POLLIN, 0}}};
    os::poll_within(sources, timeout);
    signalfd_siginfo signal{};
    if (sources[0].revents != 0) os::check(::read(endings_.get(), &signal, sizeof signal), "read");
    if (sources[2].revents != 0) duties_.on_call();
    return sources[1].revents != 0;
  }

  /// A failure is ignored, since the launcher may have been killed.
  void tell(Report report) const { ::send(launcher_.get(), &report, sizeof report, MSG_NOSIGNAL); }

  os::Descriptor launcher_;
  const Keeper::Duties& duties_;
  os::Descriptor endings_;
  pid_t session_ = ::getsid(0);
  pid_t command_ = 0;
};

}  // namespace

Keeper::Keeper(const std::function<void()>& execute, const Duties& duties) {
  auto [ours, theirs] = os::socket_pair();
  process_ = os::check(::fork(), "fork");
  if (process_ == 0) {
    try {
      Reaper{std::move(theirs), duties}.run(execute);
    } catch (const std::exception& error) {
      os::log(error.what());
      ::_exit(EXIT_FAILURE);
    }
    ::_exit(EXIT_SUCCESS);
  }
  theirs = {};
  socket_ = std::move(ours);
  const auto started = receive_report(socket_);
  if (!started) {
    reap();
    throw std::runtime_error("the command did not start");
  }
  command_ = started->value;
}

Keeper::~Keeper() {
  socket_ = {};
  if (!stays_) reap();
}

std::optional<int> Keeper::take_status() {
  std::optional<int> status;
  while (const auto report = receive_report(socket_)) {
    if (report->kind == Report::Kind::ended) {
      status = report->value;
    } else if (report->kind == Report::Kind::ending_leftovers) {
      os::log("ending what the command left running");
    } else {
      stays_ = report->kind == Report::Kind::stays;
      return status;
    }
  }
  reap();
  return status;
}

void Keeper::reap() {
  if (process_ > 0) ::waitpid(std::exchange(process_, 0), nullptr, 0);
}

bool is_kept_by_root(pid_t process) {
  return std::ranges::any_of(os::lineage_of(process), [](pid_t ancestor) {
    return os::name_of(ancestor) == keeper_name && os::real_user_of(ancestor) == 0U;
  });
}

}  // namespace spindrift::launch
