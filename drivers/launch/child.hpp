// Runs the user's command so that it behaves as if it had been run directly.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/non_movable.hpp"
#include "launch/environment.hpp"
#include "launch/keeper.hpp"
#include "os/descriptor.hpp"

namespace spindrift::launch {

/// The command cannot be run. The status is a shell's: 127 if it is missing, else 126.
class CommandError : public std::runtime_error {
 public:
  CommandError(const std::string& command, int error);
  int status() const { return status_; }

 private:
  int status_;
};

/// From its construction on, signals wait to be passed to the command, so that this process lives
/// to clean up.
class Child : NonMovable {
 public:
  /// Throws CommandError at once if there is no such program.
  explicit Child(std::vector<std::string> command);

  void start(const Variables& variables);
  /// Starts the command under a keeper.
  void start(const Variables& variables, const Keeper::Duties& duties);
  /// Waits for the command, and returns its wait status. If the lease hangs up first, it says so
  /// and waits on: the command hears of it from its devices.
  int wait(const os::Descriptor& lease = {});
  bool has_lost_engine() const { return lost_engine_; }
  /// Returns whether the command has left processes running, for which its keeper stays.
  bool has_survivors() const { return has_survivors_; }
  /// After this, only a keeper that stays has its descriptors open.
  void dismiss_keeper() { keeper_.reset(); }

 private:
  [[noreturn]] void execute(const Variables& variables) const;
  std::optional<int> take_status();
  void forward_signal() const;

  std::vector<std::string> command_;
  sigset_t original_mask_{};
  sighandler_t original_child_handler_ = SIG_DFL;
  os::Descriptor signals_;
  std::optional<Keeper> keeper_;
  pid_t process_ = 0;
  bool has_survivors_ = false;
  bool lost_engine_ = false;
};

/// Ends this process in the way that a wait status describes.
[[noreturn]] void exit_like(int status);

}  // namespace spindrift::launch
