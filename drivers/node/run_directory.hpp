// The directory where an engine and its clients meet: a socket, and a tree that looks like sysfs.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "os/descriptor.hpp"

namespace spindrift::node {

inline constexpr const char* system_directory = "/run/spindrift";
/// On this socket an engine that `run` has started hears that a daemon wants its directory.
inline constexpr const char* handover_socket_name = "spindrift-handover";

/// Throws if a stranger has made any step of the path in a directory that is open to all.
void refuse_if_planted(const std::filesystem::path& path);
/// Returns the directory that SPINDRIFT_RUN_DIR names, if it is set.
std::optional<std::filesystem::path> named_run_directory();
/// Returns a client's directory: the named one, or else the system's if a daemon answers there, or
/// else the first of the user's that is served, or else user_directory(). A daemon that is down
/// comes before a loopback engine. Throws if someone else has taken the name of the user's
/// directory.
std::filesystem::path run_directory();
/// Returns the user's own directory, for a loopback engine or a daemon that is not root's.
std::filesystem::path user_directory();
/// Returns the user's directory for `run --iface`, which differs in each network namespace. Throws
/// if someone else has taken its name.
std::filesystem::path interface_directory(unsigned interface);
/// Returns those of them in which an engine answers.
std::vector<std::filesystem::path> served_interface_directories();
/// A daemon that is given no directory takes the system's, if it may write there.
std::filesystem::path default_daemon_directory();
std::filesystem::path sysfs_root(const std::filesystem::path& run_directory);

/// Returns whether a daemon has made the directory its own. That lasts while the daemon is down.
bool is_reserved(const std::filesystem::path& directory);
/// Returns a message which says that the daemon is down, or has removed the directory's tenant, and
/// how to go on.
std::string explain_daemon_down(const std::filesystem::path& directory);
/// Returns whether an engine holds the directory, even one that is starting or ending.
bool is_claimed(const std::filesystem::path& directory);

/// The sole right to serve in a run directory. It is a lock that a forked engine inherits, and
/// that the kernel drops however the engine ends.
class RunDirectory {
 public:
  enum class Access : std::uint8_t { owner, everyone };

  /// Makes the directory if need be. Gives nothing while another engine has it.
  static std::optional<RunDirectory> claim(const std::filesystem::path& path,
                                           Access access = Access::owner);
  /// Claims a tenant's directory. It stays when the engine ends, since containers have it mounted.
  static std::optional<RunDirectory> claim_lasting(const std::filesystem::path& path);
  /// Makes a directory that no other user can find, but any who is told its name can use. So a
  /// command may drop its privileges and keep its devices.
  static RunDirectory create_private();
  /// Refers to a directory that an engine serves. The caller may only use remove_if_abandoned().
  static RunDirectory served(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  /// Returns whether it is Spindrift's own, and not one that the user has made.
  bool was_made() const { return levels_made_ > 0; }
  /// Returns whether create_private() has made it.
  bool is_secret() const { return levels_made_ == 2; }
  const os::Descriptor& lock() const { return lock_; }
  /// A daemon marks its directory with this: see is_reserved().
  void reserve() const;
  void cancel_reservation() const;
  /// Clears a tenant's directory, and marks it so that explain_daemon_down() gives the true reason.
  void retire() const;
  /// Removes what an engine puts there.
  void clear() const;
  /// Does what clear() does, and removes the directories that were made for the engine.
  void remove() const;
  /// Leaves the lock to the forked engine alone.
  void hand_over() { lock_ = {}; }
  /// After hand_over(), this does what remove() does if the engine was killed and no other has
  /// come.
  void remove_if_abandoned() const;

 private:
  RunDirectory(std::filesystem::path path, os::Descriptor lock, int levels_made)
      : path_(std::move(path)), lock_(std::move(lock)), levels_made_(levels_made) {}

  std::filesystem::path path_;
  os::Descriptor lock_;
  int levels_made_;
};

}  // namespace spindrift::node
