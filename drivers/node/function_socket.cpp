#include "node/function_socket.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "abi/requests.hpp"
#include "base/text.hpp"
#include "os/error.hpp"

namespace spindrift::node {
namespace fs = std::filesystem;
namespace {

constexpr const char* function_socket_key = "vhost_user_socket";
constexpr const char* name_in_draft = "socket";

/// Returns an errno.
int attach_at(const os::Descriptor& socket, const std::string& path,
              int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return attach(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0
             ? 0
             : errno;
}

/// A listener refuses a socket of another type without hearing of it, so no guest is disturbed.
bool is_stale_socket(const fs::path& path) {
  const os::Descriptor probe{os::check(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")};
  return attach_at(probe, path, ::connect) == ECONNREFUSED;
}

/// Returns why the socket cannot have that name, or nothing.
std::string obstacle_at(const fs::path& path, const std::function<bool(const fs::path&)>& is_ours) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0)
    return errno == ENOENT ? "" : fmt::format("cannot be used ({})", std::strerror(errno));
  if (!S_ISSOCK(status.st_mode)) return "exists, and is no socket";
  return (is_ours && is_ours(path)) || is_stale_socket(path) ? "" : "is another program's socket";
}

fs::path resolved_socket(const fs::path& path) {
  std::error_code unusable;  // obstacle_at() says why.
  const fs::path parent = fs::weakly_canonical(path.parent_path(), unusable);
  return unusable ? path : parent / path.filename();
}

bool is_reserved_name(const fs::path& directory, const fs::path& socket) {
  const std::string first = socket.lexically_relative(directory).begin()->string();
  return first == abi::socket_name || first.starts_with("spindrift-");
}

}  // namespace

void check_function_sockets(const Config& config, const fs::path& run_directory,
                            const std::function<bool(const fs::path&)>& is_ours) {
  if (std::ranges::none_of(config.tenants,
                           [](const auto& each) { return each.vhost_user_socket.has_value(); }))
    return;
  std::vector<fs::path> directories = tenants_directories(config, run_directory);
  directories.push_back(fs::weakly_canonical(run_directory));
  std::set<fs::path> taken;
  for (std::size_t index = 0; index < config.tenants.size(); ++index) {
    const TenantSettings& tenant = config.tenants[index];
    if (!tenant.vhost_user_socket) continue;
    const auto refuse = [&](const std::string& problem, const char* expected) {
      tenant.origins.refuse(
          function_socket_key,
          fmt::format("{} {}", quote(tenant.vhost_user_socket->native()), problem), expected);
    };
    const fs::path path = resolved_socket(*tenant.vhost_user_socket);
    if (!taken.insert(path).second) refuse("is used twice", "another for each tenant");
    for (const fs::path& directory : directories) {
      const bool is_inside = lies_in(path, directory);
      if (lies_in(directory, path) || (is_inside && is_reserved_name(directory, path)))
        refuse("is a name that the daemon needs", "another");
      if (is_inside && &directory != &directories[index] && &directory != &directories.back())
        refuse("is in another tenant's directory", "a path outside it");
    }
    if (const std::string obstacle = obstacle_at(*tenant.vhost_user_socket, is_ours);
        !obstacle.empty())
      refuse(obstacle, "a path that is free");
  }
}

FunctionSocket::FunctionSocket(const TenantSettings& settings)
    : path_(settings.vhost_user_socket.value()) {
  try {
    listen(settings);
  } catch (...) {
    remove_draft();
    throw;
  }
}

FunctionSocket::~FunctionSocket() {
  remove_draft();
  if (is_at(path_)) ::unlink(path_.c_str());
}

void FunctionSocket::listen(const TenantSettings& settings) {
  const fs::path parent = path_.parent_path();
  const std::string what =
      fmt::format("{}: cannot make a socket in {}", settings.origins.of(function_socket_key),
                  quote(parent.native()));
  std::error_code error;
  fs::create_directories(parent, error);
  if (error) fail(error.value(), what);
  // Others may write in the parent, so all else goes through the draft's descriptor.
  std::string name = parent / ".spindrift-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) os::check(-1, what.c_str());
  draft_name_ = std::move(name);
  os::Descriptor draft{os::check(
      ::open(draft_name_.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), what.c_str())};
  struct stat status {};
  os::check(::fstat(draft.get(), &status), what.c_str());
  if (status.st_uid != ::geteuid() || (status.st_mode & 077) != 0) fail(EPERM, what);
  draft_ = std::move(draft);

  const fs::path socket = fs::path{os::path_of(draft_.get())} / name_in_draft;
  listener_ = os::Descriptor{
      os::check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket")};
  if (const int refusal = attach_at(listener_, socket, ::bind)) fail(refusal, what);
  os::check(::listen(listener_.get(), SOMAXCONN), "listen");
  // A default ACL of the parent's could let others in.
  ::removexattr(socket.c_str(), "system.posix_acl_access");
  give_socket_to(settings, socket);
  os::check(::stat(socket.c_str(), &status), what.c_str());
  id_ = {status.st_dev, status.st_ino};
}

bool FunctionSocket::is_at(const fs::path& path) const {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0 && os::FileId{status.st_dev, status.st_ino} == id_;
}

void FunctionSocket::publish() {
  if (const std::string obstacle = obstacle_at(path_, {}); !obstacle.empty())
    throw std::runtime_error(fmt::format("{} {}", quote(path_.native()), obstacle));
  os::check(::renameat(draft_.get(), name_in_draft, AT_FDCWD, path_.c_str()), path_.c_str());
  remove_draft();
}

void FunctionSocket::remove_draft() {
  if (draft_) ::unlinkat(draft_.get(), name_in_draft, 0);
  if (!draft_name_.empty()) ::rmdir(draft_name_.c_str());
  draft_ = {};
  draft_name_.clear();
}

}  // namespace spindrift::node
