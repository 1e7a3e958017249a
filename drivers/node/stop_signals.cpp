#include "node/stop_signals.hpp"

#include <sys/signalfd.h>

#include <csignal>

#include "os/error.hpp"

namespace spindrift::node {
namespace {

sigset_t stop_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM}) ::sigaddset(&signals, signal);
  // A blocked signal arrives even if it was to be ignored, which would defeat nohup.
  struct sigaction hang_up {};
  ::sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) ::sigaddset(&signals, SIGHUP);
  return signals;
}

}  // namespace

void block_stop_signals() {
  const sigset_t signals = stop_signals();
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
}

os::Descriptor watch_stop_signals() {
  block_stop_signals();
  const sigset_t signals = stop_signals();
  return os::Descriptor{os::check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd")};
}

}  // namespace spindrift::node
