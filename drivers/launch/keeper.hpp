// The process that stands between a launcher and its command, and keeps their engine for whatever
// the command leaves running. It is a child subreaper, so it needs no help from a process that
// daemonizes, and knows when the last one has ended.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/non_movable.hpp"
#include "os/descriptor.hpp"

namespace spindrift::launch {

/// What becomes of the processes that a command leaves in its own session.
enum class Leftovers : std::uint8_t { stay, end };

/// The launcher's handle on the keeper.
class Keeper : NonMovable {
 public:
  /// The functions run in the keeper.
  struct Duties {
    // The keeper keeps these open, and the lease and the listener too.
    std::vector<int> descriptors{};
    int lease = -1;  // Once it has hung up, nothing is left to keep.
    Leftovers leftovers = Leftovers::stay;
    int listener = -1;  // on_call must accept the connections that come here.
    std::function<void()> on_call = [] {};
    // It runs if the keeper is going to outlive the launcher.
    std::function<void()> on_stay = [] {};
    std::function<void()> on_end = [] {};
  };

  /// Forks the keeper, which forks again to call `execute`. That must not return.
  Keeper(const std::function<void()>& execute, const Duties& duties);
  /// Waits for the keeper, unless it stays.
  ~Keeper();

  pid_t command() const { return command_; }
  /// The descriptor is readable once the command or the keeper has ended.
  const os::Descriptor& descriptor() const { return socket_; }
  /// Waits for the command's wait status, and then for its leftovers. Gives none if the keeper was
  /// killed first, by when its children have new parents.
  std::optional<int> take_status();
  /// Returns whether the keeper stays for processes that are still running.
  bool stays() const { return stays_; }

 private:
  void reap();

  os::Descriptor socket_;
  pid_t process_ = 0;
  pid_t command_ = 0;
  bool stays_ = false;
};

/// Returns whether the process is part of a command that root has started, whichever user it is
/// now.
bool is_kept_by_root(pid_t process);

}  // namespace spindrift::launch
