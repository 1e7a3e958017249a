#include "launch/child.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>

#include "os/error.hpp"
#include "os/log.hpp"
#include "os/poller.hpp"
#include "os/socket.hpp"

namespace spindrift::launch {
namespace fs = std::filesystem;
namespace {

/// Returns the errno with which execvp would fail, or 0. Knowing it early spares the user's output
/// files.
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
  // Ignoring SIGCHLD would lose the command's status.
  original_child_handler_ = ::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_BLOCK, &caught, &original_mask_);
  signals_ = os::Descriptor{os::check(::signalfd(-1, &caught, SFD_CLOEXEC), "signalfd")};
}

void Child::start(const Variables& variables) {
  // An engine knows the command's processes by their ancestors, so its orphans stay ours.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t parent = ::getpid();
  process_ = os::check(::fork(), "fork");
  if (process_ != 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // SIGKILL is the one signal that cannot be passed on.
  if (::getppid() != parent) ::_exit(EXIT_FAILURE);
  execute(variables);
}

void Child::start(const Variables& variables, const Keeper::Duties& duties) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);  // The command becomes our child if the keeper is killed.
  process_ = keeper_.emplace([&] { execute(variables); }, duties).command();
}

void Child::execute(const Variables& variables) const {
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
                             ::getpgid(process_) == ::getpgrp();
  // A line of ours to a closed pipe raises SIGPIPE.
  const bool is_own = static_cast<pid_t>(signal.ssi_pid) == ::getpid();
  if (signal.ssi_signo != SIGCHLD && !from_keyboard && !is_own) {
    ::kill(process_, static_cast<int>(signal.ssi_signo));
  }
}

std::optional<int> Child::take_status() {
  if (keeper_) {
    if (!os::wait_readable(keeper_->descriptor(), {})) return {};
    const std::optional<int> status = keeper_->take_status();
    has_survivors_ = keeper_->stays();
    if (status) return status;
    keeper_.reset();
  }
  for (;;) {
    int status = 0;
    const pid_t ended = os::check(::waitpid(-1, &status, WNOHANG), "waiting for the command");
    if (ended == 0) return {};
    if (ended == process_) return status;
  }
}

int Child::wait(const os::Descriptor& lease) {
  for (;;) {
    const std::optional<int> status = take_status();
    if (lease && !lost_engine_ && os::has_hung_up(lease.get())) {
      lost_engine_ = true;
      os::log("the engine ended before the command did");
    }
    if (status) return *status;
    std::array<pollfd, 3> sources{{{signals_.get(), POLLIN, 0},
                                   {keeper_ ? keeper_->descriptor().get() : -1, POLLIN, 0},
                                   {lost_engine_ ? -1 : lease.get(), POLLRDHUP, 0}}};
    os::poll_within(sources, {});
    // Once the keeper has reaped the command, its id may be another's.
    if (sources[0].revents != 0 && sources[1].revents == 0) forward_signal();
  }
}

void exit_like(int status) {
  if (WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    sigset_t only;
    ::sigemptyset(&only);
    ::sigaddset(&only, signal);
    ::prctl(PR_SET_DUMPABLE, 0);  // Only the command's core dump is of interest.
    ::signal(signal, SIG_DFL);
    ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
    ::raise(signal);
    ::_exit(128 + signal);  // A container's first process is immune to the signal.
  }
  ::_exit(WEXITSTATUS(status));
}

}  // namespace spindrift::launch
