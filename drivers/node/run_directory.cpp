#include "node/run_directory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "abi/in_process_engine.hpp"
#include "abi/requests.hpp"
#include "base/quantity.hpp"
#include "node/agent_record.hpp"
#include "os/entropy.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/process.hpp"
#include "os/socket.hpp"
#include "os/temporary.hpp"

namespace spindrift::node {
namespace fs = std::filesystem;
namespace {

constexpr const char* reservation_name = "spindrift-daemon";
constexpr const char* removal_name = "spindrift-removed";

bool is_system_directory(const fs::path& path) {
  std::error_code missing;
  return fs::equivalent(path, system_directory, missing);
}

os::Descriptor open_directory(const fs::path& path) {
  return os::Descriptor{::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
}

bool try_lock(const os::Descriptor& directory, const fs::path& path) {
  // An engine that is just ending removes the directory, which leaves a lock on nothing.
  struct stat locked {};
  struct stat named {};
  return directory && ::flock(directory.get(), LOCK_EX | LOCK_NB) == 0 &&
         ::fstat(directory.get(), &locked) == 0 && ::stat(path.c_str(), &named) == 0 &&
         locked.st_ino == named.st_ino;
}

std::string interface_prefix() {
  return fmt::format("{}-net{}-", user_directory().string(), os::network_namespace());
}

bool is_own_directory(const fs::path& path) {
  return path == user_directory() || path.native().starts_with(interface_prefix());
}

/// Returns whether the path exists, and is anything but a directory that only we can write to.
bool is_open_to_others(const fs::path& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0 &&
         (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & 022) != 0);
}

void check_ownership(const fs::path& path) {
  if (is_open_to_others(path)) {
    throw std::runtime_error(
        fmt::format("{} is not a directory of yours alone; remove it or set {}", path.string(),
                    abi::run_directory_variable));
  }
}

bool is_trusted(uid_t owner) {
  const char* before_sudo = std::getenv("SUDO_UID");
  return owner == 0 || owner == ::geteuid() ||
         (before_sudo != nullptr && parse_count(before_sudo) == owner);
}

bool is_served(const std::string& directory) {
  const std::error_code error = os::try_connect_in(directory, abi::socket_name);
  if (error == std::errc::permission_denied)
    os::log(fmt::format("not using the daemon in {}: {}", directory, error.message()));
  return !error;
}

/// Returns whether this user may not use the daemon there, be it up or down.
bool is_barred(const fs::path& directory) {
  const fs::path socket = directory / abi::socket_name;
  return ::faccessat(AT_FDCWD, socket.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES;
}

}  // namespace

void refuse_if_planted(const fs::path& path) {
  constexpr unsigned wanted = STATX_MODE | STATX_UID;
  fs::path so_far;
  struct statx parent {};
  for (const fs::path& step : path) {
    so_far /= step;
    struct statx own {};
    if (::statx(AT_FDCWD, so_far.c_str(), AT_SYMLINK_NOFOLLOW, wanted, &own) != 0) return;
    const bool is_mounted = (own.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
    if ((parent.stx_mode & S_IWOTH) != 0 && own.stx_uid != parent.stx_uid && !is_mounted &&
        !is_trusted(own.stx_uid)) {
      throw std::runtime_error(fmt::format(
          "{} belongs to user {}, and anyone could have put it there; remove it or set {}",
          so_far.string(), own.stx_uid, abi::run_directory_variable));
    }
    if (::statx(AT_FDCWD, so_far.c_str(), 0, wanted, &parent) != 0) return;
  }
}

std::optional<fs::path> named_run_directory() {
  const char* name = std::getenv(abi::run_directory_variable);
  if (name == nullptr || *name == '\0') return {};
  return fs::absolute(name);
}

fs::path run_directory() {
  if (auto named = named_run_directory()) return *named;
  if (is_served(system_directory)) return system_directory;
  check_ownership(user_directory());
  const bool is_down = is_reserved(system_directory) && !is_barred(system_directory);
  if ((!is_down || is_reserved(user_directory())) && is_served(user_directory()))
    return user_directory();
  if (const auto served = served_interface_directories(); !served.empty()) return served.front();
  return is_down ? system_directory : user_directory();
}

/// It is not under TMPDIR or XDG_RUNTIME_DIR, which differ between one user's shells and jobs.
fs::path user_directory() {
  const fs::path parent = os::common_temporary_directory();
  if (parent == "/tmp") return parent / fmt::format("spindrift-{}", ::geteuid());
  // Containers often share /dev/shm, but an engine ends with the one that it was started in.
  return parent / fmt::format("spindrift-{}-pid{}", ::geteuid(), os::pid_namespace());
}

fs::path interface_directory(unsigned interface) {
  fs::path path = interface_prefix() + std::to_string(interface);
  check_ownership(path);
  return path;
}

std::vector<fs::path> served_interface_directories() {
  // A directory keeps its name when its interface comes back with another index.
  const std::string prefix = interface_prefix();
  std::vector<fs::path> served;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator{user_directory().parent_path(), unreadable}) {
    const fs::path& path = entry.path();
    if (path.native().starts_with(prefix) && !is_open_to_others(path) && is_served(path))
      served.push_back(path);
  }
  std::ranges::sort(served);
  return served;
}

fs::path default_daemon_directory() {
  const bool may_write = ::access(system_directory, W_OK) == 0 || ::access("/run", W_OK) == 0;
  return may_write ? system_directory : user_directory();
}

fs::path sysfs_root(const fs::path& run_directory) { return run_directory / "spindrift-sysfs"; }

/// The system's directory needs no mark, since the service manager makes it without one.
bool is_reserved(const fs::path& directory) {
  return is_system_directory(directory) ||
         ::access((directory / reservation_name).c_str(), F_OK) == 0;
}

std::string explain_daemon_down(const fs::path& directory) {
  if (::access((directory / removal_name).c_str(), F_OK) == 0) {
    return fmt::format(
        "the tenant of {} has been removed; add it to the daemon's configuration again and run "
        "`spindrift reload`, or set {} to another directory",
        directory.string(), abi::run_directory_variable);
  }
  return fmt::format(
      "the {} of {} is down; start it, or do without it: set {} to another directory, or "
      "remove {}",
      AgentRecord::in(directory) ? "agent" : "daemon", directory.string(),
      abi::run_directory_variable,
      (is_system_directory(directory) ? directory : directory / reservation_name).string());
}

bool is_claimed(const fs::path& directory) {
  const os::Descriptor lock = open_directory(directory);
  return lock && ::flock(lock.get(), LOCK_SH | LOCK_NB) != 0;
}

std::optional<RunDirectory> RunDirectory::claim(const fs::path& path, Access access) {
  const std::string what = "cannot use run directory " + path.string();
  const bool is_own = is_own_directory(path);
  const bool made = ::mkdir(path.c_str(), access == Access::everyone && !is_own ? 0755 : 0700) == 0;
  if (!made && errno != EEXIST) os::check(-1, what.c_str());
  if (is_own) check_ownership(path);
  refuse_if_planted(path);

  os::Descriptor lock = open_directory(path);
  if (!lock && errno != ENOENT) os::check(-1, what.c_str());
  if (!try_lock(lock, path)) return {};
  os::check(::access(path.c_str(), W_OK), what.c_str());
  RunDirectory directory{path, std::move(lock), made || is_own ? 1 : 0};
  directory.clear();  // An engine that was killed may have left its files.
  AgentRecord::remove_from(path);
  return directory;
}

std::optional<RunDirectory> RunDirectory::claim_lasting(const fs::path& path) {
  refuse_if_planted(path);
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail(error.value(), "cannot make " + path.string());
  // Whoever could write there could steer the engine's own writes elsewhere, with a link.
  if (is_open_to_others(path)) {
    throw std::runtime_error(fmt::format(
        "others can write to {}; expected a directory of the daemon's alone", path.string()));
  }
  return claim(path, Access::everyone);
}

RunDirectory RunDirectory::create_private() {
  std::string outer = os::temporary_directory() / "spindrift-lab-XXXXXX";
  if (::mkdtemp(outer.data()) == nullptr) os::check(-1, ("cannot make " + outer).c_str());
  const fs::path inner = fs::path{outer} / fmt::format("{:016x}", os::random_bits());
  fs::create_directory(inner);
  fs::permissions(inner, fs::perms{0755});
  fs::permissions(outer, fs::perms{0711});
  RunDirectory directory = claim(inner).value();
  directory.levels_made_ = 2;
  return directory;
}

RunDirectory RunDirectory::served(const fs::path& path) {
  return {path, {}, is_own_directory(path) ? 1 : 0};
}

void RunDirectory::reserve() const {
  ::unlink((path_ / removal_name).c_str());
  if (is_reserved(path_)) return;
  const fs::path mark = path_ / reservation_name;
  os::check(::mknod(mark.c_str(), S_IFREG | 0644, 0), mark.c_str());
}

void RunDirectory::cancel_reservation() const { ::unlink((path_ / reservation_name).c_str()); }

void RunDirectory::retire() const {
  // The mark only improves a message, so a failure does not matter.
  ::mknod((path_ / removal_name).c_str(), S_IFREG | 0644, 0);
  clear();
}

void RunDirectory::remove_if_abandoned() const {
  const os::Descriptor lock = open_directory(path_);
  if (try_lock(lock, path_) && !is_reserved(path_)) remove();
}

void RunDirectory::clear() const {
  std::error_code ignored;
  for (const char* name : {abi::socket_name, handover_socket_name}) {
    if (fs::is_socket(path_ / name, ignored)) fs::remove(path_ / name, ignored);
  }
  fs::remove_all(sysfs_root(path_), ignored);
  fs::remove_all(path_ / abi::in_process_directory_name, ignored);
}

void RunDirectory::remove() const {
  clear();
  if (levels_made_ >= 1) ::rmdir(path_.c_str());
  if (levels_made_ >= 2) ::rmdir(path_.parent_path().c_str());
}

}  // namespace spindrift::node
