#include "node/tenant_directory.hpp"

#include <endian.h>
#include <fmt/format.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>

#include "abi/requests.hpp"
#include "os/error.hpp"
#include "os/socket.hpp"

namespace spindrift::node {
namespace fs = std::filesystem;
namespace {

constexpr const char* access_list = "system.posix_acl_access";
constexpr const char* draft_name = "spindrift-draft";

/// It uses an access control list, since an owner could plant links where the daemon writes.
int let_user_read(const fs::path& directory, uid_t user, bool group_too) {
  constexpr std::uint16_t reading = ACL_READ | ACL_EXECUTE;
  const auto entry = [](std::uint16_t tag, std::uint16_t rights, std::uint32_t id = 0) {
    return posix_acl_xattr_entry{htole16(tag), htole16(rights), htole32(id)};
  };
  const struct {
    posix_acl_xattr_header header;
    std::array<posix_acl_xattr_entry, 5> entries;
  } list{{htole32(POSIX_ACL_XATTR_VERSION)},
         {entry(ACL_USER_OBJ, reading | ACL_WRITE), entry(ACL_USER, reading, user),
          entry(ACL_GROUP_OBJ, group_too ? reading : 0), entry(ACL_MASK, reading),
          entry(ACL_OTHER, 0)}};
  return ::lsetxattr(directory.c_str(), access_list, &list, sizeof list, 0);
}

/// The directory has the tenant's addresses and counters, so it is only for those who may use its
/// socket. One who may use it both before and after is never shut out. Messages name `shown`.
void close_to_others(const fs::path& directory, const TenantSettings& settings,
                     const fs::path& shown) {
  if (settings.group) {
    const std::string what = fmt::format("{}: cannot give {} to this group",
                                         settings.origins.of("group"), shown.string());
    os::check(::lchown(directory.c_str(), -1, *settings.group), what.c_str());
  }
  if (settings.user && *settings.user != ::geteuid()) {
    const std::string what =
        fmt::format("{}: cannot open {} to this user, which takes a file system with ACLs",
                    settings.origins.of("user"), shown.string());
    os::check(let_user_read(directory, *settings.user, settings.group.has_value()), what.c_str());
  } else {
    fs::permissions(directory, settings.group ? fs::perms{0750} : fs::perms::owner_all);
    ::lremovexattr(directory.c_str(), access_list);  // The list may name an earlier user.
  }
}

RunDirectory claim_for(const fs::path& path, const TenantSettings& settings) {
  const std::string& origin = settings.origins.of("directory");
  try {
    if (auto claimed = RunDirectory::claim_lasting(path)) return std::move(*claimed);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}: {}", origin, error.what()));
  }
  throw std::runtime_error(fmt::format("{}: another engine serves {}", origin, path.string()));
}

}  // namespace

bool lies_in(const fs::path& inner, const fs::path& outer) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

void give_socket_to(const TenantSettings& settings, const fs::path& socket) {
  const auto give = [&](const char* key, uid_t user, gid_t group) {
    const std::string what = fmt::format("{}: cannot give the tenant's socket to this {}",
                                         settings.origins.of(key), key);
    os::check(::lchown(socket.c_str(), user, group), what.c_str());
  };
  // The socket's owner changes last, since until then the other changes take no privilege.
  fs::permissions(socket, settings.group ? fs::perms{0660} : fs::perms{0600});
  if (settings.group) give("group", -1, *settings.group);
  if (settings.user) give("user", *settings.user, -1);
}

std::vector<fs::path> tenants_directories(const Config& config, const fs::path& run_directory) {
  std::vector<fs::path> paths;
  for (const TenantSettings& settings : config.tenants) {
    const fs::path given = settings.directory.value_or(run_directory / "tenants" / settings.name);
    std::error_code unusable;  // The claim says why.
    const fs::path path = fs::weakly_canonical(given, unusable);
    paths.push_back(unusable ? given : path);
  }
  for (std::size_t index = 0; index < paths.size(); ++index) {
    const fs::path& path = paths[index];
    const auto would_show = [&](const fs::path& each) {
      return &each != &path && lies_in(each, path);
    };
    if (lies_in(fs::weakly_canonical(run_directory), path) ||
        std::ranges::any_of(paths, would_show)) {
      config.tenants[index].origins.refuse("directory", path.string() + " holds another's socket",
                                           "one that can be mounted for this tenant alone");
    }
  }
  return paths;
}

TenantDirectory::TenantDirectory(const fs::path& path, const TenantSettings& settings)
    : claim_(claim_for(path, settings)) {}

TenantDirectory::Draft::Draft(const TenantDirectory& directory, const TenantSettings& settings)
    : directory_(directory), settings_(settings), path_(directory.path() / draft_name) {
  fs::remove_all(path_);  // A daemon that was killed may have left one.
  const std::string what = fmt::format("{}: cannot write in {}", settings.origins.of("directory"),
                                       directory.path().string());
  os::check(::mkdir(path_.c_str(), 0700), what.c_str());
  try {
    // While it is empty, it shows whether the same will work on the directory.
    close_to_others(path_, settings, directory.path());
    fs::permissions(path_, fs::perms::owner_all);
  } catch (...) {
    ::rmdir(path_.c_str());
    throw;
  }
}

TenantDirectory::Draft::~Draft() {
  // Without a tree in it, this takes no descriptor.
  ::unlink((path_ / abi::socket_name).c_str());
  std::error_code ignored;
  if (::rmdir(path_.c_str()) != 0) fs::remove_all(path_, ignored);
}

os::Descriptor TenantDirectory::Draft::listen() const {
  os::Descriptor listener = os::listen_in(path_, abi::socket_name);
  give_socket_to(settings_, path_ / abi::socket_name);
  return listener;
}

void TenantDirectory::Draft::publish_sysfs() const {
  fs::permissions(directory_.path(), fs::perms::owner_all);
  fs::rename(sysfs_root(), node::sysfs_root(directory_.path()));
}

void TenantDirectory::Draft::publish_socket() const {
  close_to_others(directory_.path(), settings_, directory_.path());
  fs::rename(path_ / abi::socket_name, directory_.path() / abi::socket_name);
}

NewDirectories::~NewDirectories() {
  // A directory sorts after its parent.
  std::ranges::sort(paths_, std::greater{});
  for (const fs::path& path : paths_) ::rmdir(path.c_str());
}

void NewDirectories::expect(const fs::path& path) {
  std::error_code ignored;
  for (fs::path step = path; step.has_relative_path() && !fs::exists(step, ignored);
       step = step.parent_path())
    paths_.push_back(step);
}

}  // namespace spindrift::node
