#include "child.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <sstream>

#include "base/units.hpp"
#include "os/error.hpp"
#include "os/poller.hpp"

namespace spindrift::app {
namespace fs = std::filesystem;
namespace {

constexpr Duration grace = 2s;

/// Why execvp would fail, or 0. Known early, it spares the user's output files.
int check_program(const std::string& name) {
  const auto check = [](const fs::path& path) {
    if (::access(path.c_str(), X_OK) != 0) return errno;
    return fs::is_directory(path) ? EISDIR : 0;
  };
  if (name.find('/') != std::string::npos) return check(name);
  const char* search_path = std::getenv("PATH");
  std::istringstream directories{search_path != nullptr ? search_path + std::string{":"}
                                                        : "/bin:/usr/bin"};
  for (std::string directory; std::getline(directories, directory, ':');) {
    if (check(fs::path{directory} / name) == 0) return 0;
  }
  return ENOENT;
}

/// Every process whose parent this is, zombies included.
std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator{"/proc", ignored}) {
    // "pid (name) state parent ...", where the name may hold anything.
    std::string line;
    std::getline(std::ifstream{entry.path() / "stat"}, line, '\0');
    pid_t process = 0;
    pid_t parent = 0;
    char state = 0;
    std::istringstream{line} >> process;
    std::istringstream{line.substr(line.rfind(')') + 1)} >> state >> parent;
    if (process > 0 && parent == ::getpid()) found.push_back(process);
  }
  return found;
}

}  // namespace

CommandError::CommandError(const std::string& command, int error)
    : std::runtime_error(fmt::format("cannot run {:?}: {}", command, std::strerror(error))),
      status_(error == ENOENT ? 127 : 126) {}

Child::Child(std::vector<std::string> command) : command_(std::move(command)) {
  if (const int error = check_program(command_.front()))
    throw CommandError{command_.front(), error};
  sigset_t caught;
  ::sigemptyset(&caught);
  for (const int signal :
       {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE}) {
    ::sigaddset(&caught, signal);
  }
  original_child_handler_ = ::signal(SIGCHLD, SIG_DFL);  // ignored, it would lose the status
  ::sigprocmask(SIG_BLOCK, &caught, &original_mask_);
  signals_ = os::Descriptor{os::check(::signalfd(-1, &caught, SFD_CLOEXEC), "signalfd")};
}

void Child::start(const Variables& variables) {
  const pid_t parent = ::getpid();
  process_ = os::check(::fork(), "fork");
  if (process_ == 0) execute(variables, parent);
}

void Child::execute(const Variables& variables, pid_t parent) const {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // the one signal that cannot be passed on
  if (::getppid() != parent) ::_exit(EXIT_FAILURE);
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = command_;
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  ::signal(SIGCHLD, original_child_handler_);
  ::sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
  ::execvp(arguments[0], arguments.data());
  const CommandError error{command_.front(), errno};
  fmt::print(stderr, "spindrift: {}\n", error.what());
  ::_exit(error.status());
}

void Child::forward_signal() const {
  signalfd_siginfo signal{};
  if (::read(signals_.get(), &signal, sizeof signal) != sizeof signal) return;
  // A terminal's keys reach the whole process group, so the command has had those already.
  const bool from_keyboard = signal.ssi_code == SI_KERNEL &&
                             (signal.ssi_signo == SIGINT || signal.ssi_signo == SIGQUIT) &&
                             process_ > 0 && ::getpgid(process_) == ::getpgrp();
  if (process_ > 0 && signal.ssi_signo != SIGCHLD && !from_keyboard) {
    ::kill(process_, static_cast<int>(signal.ssi_signo));
  }
}

int Child::wait(const os::Descriptor& engine) {
  for (;;) {
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended != process_) continue;
      process_ = 0;
      return status;
    }
    std::array<pollfd, 2> sources{
        {{signals_.get(), POLLIN, 0}, {lost_engine_ ? -1 : engine.get(), POLLIN, 0}}};
    const int timeout = lost_engine_ ? static_cast<int>(grace / 1ms) : -1;
    if (::poll(sources.data(), sources.size(), timeout) == 0) ::kill(process_, SIGKILL);
    if (sources[0].revents != 0) forward_signal();
    if (sources[1].revents != 0) {
      lost_engine_ = true;
      ::kill(process_, SIGTERM);
    }
  }
}

void Child::adopt_orphans() { ::prctl(PR_SET_CHILD_SUBREAPER, 1); }

void Child::end_orphans(pid_t spared) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  for (bool warned = false;;) {
    std::vector<pid_t> orphans = children();
    std::erase(orphans, spared);
    if (orphans.empty()) return;
    const auto waited = Clock::now() - start;
    if (waited >= grace && !std::exchange(warned, true)) {
      fmt::print(stderr, "spindrift: ending what the command left running\n");
    }
    for (const pid_t orphan : orphans) {
      if (::waitpid(orphan, nullptr, WNOHANG) == 0 && waited >= grace) {
        ::kill(orphan, waited >= 2 * grace ? SIGKILL : SIGTERM);
      }
    }
    if (os::wait_readable(signals_, 50ms)) forward_signal();
  }
}

void exit_like(int status) {
  if (WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    sigset_t only;
    ::sigemptyset(&only);
    ::sigaddset(&only, signal);
    ::prctl(PR_SET_DUMPABLE, 0);  // the core to look at is the command's
    ::signal(signal, SIG_DFL);
    ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
    ::raise(signal);
    ::_exit(128 + signal);  // a container's first process is immune
  }
  ::_exit(WEXITSTATUS(status));
}

}  // namespace spindrift::app
