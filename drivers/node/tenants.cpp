#include "node/tenants.hpp"

#include "control/sysfs_tree.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace spindrift::app {
namespace fs = std::filesystem;
namespace {

bool lies_in(const fs::path& inner, const fs::path& outer) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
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
    auto claimed = control::RunDirectory::claim_lasting(directory_of(settings));
    if (!claimed)
      throw std::runtime_error("another engine serves " + directory_of(settings).string());
    tenants_.emplace_back(settings, std::move(*claimed));
  }
}

void Tenants::add_devices(engine::Engine& engine, kernel::Follower& follower) {
  for (Tenant& tenant : tenants_) {
    const TenantSettings& settings = tenant.settings;
    engine::Device& landlord =
        **std::ranges::find(engine.devices(), settings.device,
                            [](const auto& device) { return device->config().name; });
    engine::DeviceConfig config = landlord.config();
    config.name = settings.name;
    config.weight = settings.weight;
    config.tenancy = settings.tenancy;
    const fs::path root = control::sysfs_root(tenant.directory.path());
    tenant.device = &follower.add_tenant(std::move(config), landlord, root);
    control::write_sysfs_tree(root, std::array<const engine::Device*, 1>{tenant.device});
    os::log(fmt::format("{} on {}, in {}: {}", settings.name, settings.device,
                        tenant.directory.path().string(), kernel::describe_link(*tenant.device)));
  }
}

void Tenants::open_entrances(control::Server& server) const {
  for (const Tenant& tenant : tenants_) {
    const fs::path socket = tenant.directory.path() / queue::socket_name;
    server.add_entrance(*tenant.device, tenant.directory.path());
    // Its owner changes last, since until then the rest takes no privilege.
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

}  // namespace spindrift::app
