#include "node/tenants.hpp"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include "monitor/sysfs_tree.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace spindrift::node {
namespace fs = std::filesystem;
namespace {

constexpr const char* access_list = "system.posix_acl_access";

bool lies_in(const fs::path& inner, const fs::path& outer) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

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
/// socket.
void close_to_others(const fs::path& directory, const TenantSettings& settings) {
  ::lremovexattr(directory.c_str(), access_list);  // The list may name an earlier user.
  fs::permissions(directory, fs::perms::owner_all);
  if (settings.group) {
    os::check(::lchown(directory.c_str(), -1, *settings.group),
              (settings.name + ": cannot give its directory to its group").c_str());
    fs::permissions(directory, fs::perms{0750});
  }
  if (settings.user && *settings.user != ::geteuid()) {
    const std::string what =
        fmt::format("{}: cannot open {} to its user, which takes a file system with ACLs",
                    settings.name, directory.string());
    os::check(let_user_read(directory, *settings.user, settings.group.has_value()), what.c_str());
  }
}

}  // namespace

Tenants::Tenants(const Config& config, const fs::path& run_directory) {
  const auto directory_of = [&](const TenantSettings& settings) {
    return fs::weakly_canonical(
        settings.directory.value_or(run_directory / "tenants" / settings.name));
  };
  for (const TenantSettings& settings : config.tenants) {
    const fs::path path = directory_of(settings);
    const auto would_show = [&](const TenantSettings& other) {
      return &other != &settings && lies_in(directory_of(other), path);
    };
    if (lies_in(fs::weakly_canonical(run_directory), path) ||
        std::ranges::any_of(config.tenants, would_show)) {
      settings.origins.refuse("directory", path.string() + " holds another's socket",
                              "one that can be mounted for this tenant alone");
    }
  }
  for (const TenantSettings& settings : config.tenants) {
    auto claimed = RunDirectory::claim_lasting(directory_of(settings));
    if (!claimed)
      throw std::runtime_error("another engine serves " + directory_of(settings).string());
    close_to_others(claimed->path(), settings);
    tenants_.emplace_back(settings, std::move(*claimed));
  }
  // A listing would name the tenants.
  const fs::path parent = fs::weakly_canonical(run_directory / "tenants");
  if (std::ranges::any_of(tenants_, [&](const Tenant& each) {
        return each.directory.path().parent_path() == parent;
      })) {
    fs::permissions(parent, fs::perms::group_read | fs::perms::others_read,
                    fs::perm_options::remove);
  }
}

void Tenants::add_devices(engine::Engine& engine, netlink::NetlinkMonitor& netlink_monitor) {
  for (Tenant& tenant : tenants_) {
    const TenantSettings& settings = tenant.settings;
    engine::Device& parent =
        **std::ranges::find(engine.devices(), settings.device,
                            [](const auto& device) { return device->config().name; });
    engine::DeviceConfig config = parent.config();
    config.name = settings.name;
    config.weight = settings.weight;
    config.tenancy = settings.tenancy;
    use_key_file(config, settings.key_file);
    const fs::path root = sysfs_root(tenant.directory.path());
    tenant.device = &netlink_monitor.add_tenant(std::move(config), parent, root);
    monitor::write_sysfs_tree(root, std::vector<monitor::SysfsDevice>{*tenant.device});
    os::log(fmt::format("{} on {}, in {}: {}", settings.name, settings.device,
                        tenant.directory.path().string(), netlink::describe_link(*tenant.device)));
  }
}

void Tenants::open_listeners(control::Server& server) const {
  for (const Tenant& tenant : tenants_) {
    const fs::path socket = tenant.directory.path() / abi::socket_name;
    server.add_listener(*tenant.device, tenant.directory.path());
    // The socket's owner changes last, since until then the other changes take no privilege.
    fs::permissions(socket, fs::perms{0600});
    const TenantSettings& settings = tenant.settings;
    const std::string what = settings.name + ": cannot give its socket to its user or group";
    if (settings.group) {
      os::check(::lchown(socket.c_str(), -1, *settings.group), what.c_str());
      fs::permissions(socket, fs::perms{0660});
    }
    if (settings.user) os::check(::lchown(socket.c_str(), *settings.user, -1), what.c_str());
  }
}

}  // namespace spindrift::node
