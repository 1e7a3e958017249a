// These are the keys of a [[tenant]], and what they must say together.
#include <grp.h>
#include <pwd.h>
#include <sys/un.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "config/values.hpp"
#include "net/dpdk/adapters.hpp"
#include "node/config/config_keys.hpp"

namespace spindrift::node {
namespace {

using engine::Tenancy;

constexpr std::uint64_t max_count = 1U << 30;
/// The card keeps a copy of its host's rings, so a host without a limit could take all its memory.
/// This much has room for the largest queues that are advertised.
constexpr std::uint64_t usual_ring_memory_of_a_host = 1 << 30;

bool read_tenant_address(TenantSettings& settings, const std::string& text) {
  const auto address = wire::IpAddress::parse(text);
  if (!address || address->is_multicast()) return false;
  settings.tenancy.addresses.push_back(*address);
  return settings.tenancy.addresses.size() <= abi::max_addresses;
}

/// The highest id is refused, because chown takes it for no change.
std::optional<std::uint32_t> parse_id(const std::string& text) {
  const auto id = parse_count(text);
  return id && *id < UINT32_MAX ? std::optional{static_cast<std::uint32_t>(*id)} : std::nullopt;
}

std::optional<uid_t> parse_user(const std::string& text) {
  if (const auto id = parse_id(text)) return id;
  const passwd* user = ::getpwnam(text.c_str());
  return user != nullptr ? std::optional{user->pw_uid} : std::nullopt;
}

std::optional<gid_t> parse_group(const std::string& text) {
  if (const auto id = parse_id(text)) return id;
  const group* found = ::getgrnam(text.c_str());
  return found != nullptr ? std::optional{found->gr_gid} : std::nullopt;
}

std::optional<std::filesystem::path> parse_directory(const std::string& text) {
  const auto path = (std::filesystem::path{text} / "").lexically_normal().parent_path();
  const bool is_usable =
      path.is_absolute() && path.has_filename() && text.find('\0') == std::string::npos;
  return is_usable ? std::optional{path} : std::nullopt;
}

/// A hypervisor has to fit it into a socket's address.
std::optional<std::filesystem::path> parse_socket_path(const std::string& text) {
  const std::filesystem::path path{text};
  const bool is_usable = parse_directory(text) && text.size() < sizeof(sockaddr_un::sun_path) &&
                         path.lexically_normal().has_filename();
  return is_usable ? std::optional{path} : std::nullopt;
}

std::optional<std::string> parse_dma_device(const std::string& text) {
  const auto is_of_a_name = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view{"_-.:"}.find(static_cast<char>(letter)) != std::string_view::npos;
  };
  const bool is_usable =
      !text.empty() && text.size() < 64 && std::ranges::all_of(text, is_of_a_name);
  return is_usable ? std::optional{text} : std::nullopt;
}

void complete_function(TenantSettings& tenant) {
  if (tenant.vhost_user_socket) {
    if (!tenant.origins.has("max_ring_memory"))
      tenant.tenancy.max_ring_bytes = usual_ring_memory_of_a_host;
  } else if (!tenant.dma_device.empty()) {
    tenant.origins.refuse("dma_device", "a DMA device for a tenant with no PCI function",
                          "`vhost_user_socket` too");
  }
}

std::optional<std::uint64_t> parse_ring_memory(const std::string& text) {
  const auto size = parse_size(text);
  return size && *size >= 4096 ? size : std::nullopt;
}

void find_device(TenantSettings& tenant, const Config& config) {
  std::vector<std::string> names;
  names.reserve(config.devices.size());
  for (const DeviceSettings& each : config.devices) names.push_back(each.device.name);
  if (tenant.device.empty() && names.size() == 1) tenant.device = names.front();
  if (std::ranges::count(names, tenant.device) > 0) return;
  tenant.origins.refuse("device",
                        tenant.device.empty() ? "a tenant with no `device`"
                                              : fmt::format("no device {:?}", tenant.device),
                        config::one_of(names));
}

}  // namespace

std::string TenantSettings::dma_adapter() const {
  // A driver with several channels adds a number to the address, after a dash.
  const std::string address = dma_device.substr(0, dma_device.find('-'));
  return dpdk::bus_of(address) == dpdk::Bus::pci ? address : "";
}

config::Syntax<uid_t> user_syntax() {
  return config::parsed("a number, or the name of a user of this host", parse_user);
}

const config::Schema<TenantSettings>& tenant_keys() {
  using T = TenantSettings;
  static const config::Schema<T> all{
      {"name", device_name(), &T::name},
      {"device", config::parsed("the name of a [[device]]", device_name().parse), &T::device},
      {"addresses", "a list of up to 32 of its device's addresses, such as [\"192.0.2.11\"]",
       read_tenant_address, config::Form::list},
      {"directory", config::parsed("an absolute path", parse_directory), &T::directory},
      {"user", user_syntax(), &T::user},
      {"group", config::parsed("a number, or the name of a group of this host", parse_group),
       &T::group},
      key_setting(&T::key_file),
      {"weight", config::weight(), &T::weight},
      {"rate_limit", config::link_rate(),
       config::nested<&TenantSettings::tenancy, &Tenancy::rate_limit>},
      {"max_queue_pairs", config::number(1, max_count),
       config::nested<&TenantSettings::tenancy, &Tenancy::max_qps>},
      {"max_regions", config::number(1, max_count),
       config::nested<&TenantSettings::tenancy, &Tenancy::max_regions>},
      {"max_ring_memory", config::parsed("a size of 4K or more, such as 64M", parse_ring_memory),
       config::nested<&TenantSettings::tenancy, &Tenancy::max_ring_bytes>},
      {"max_sockets", config::number(4, max_count),
       config::nested<&TenantSettings::tenancy, &Tenancy::max_sockets>},
      {"vhost_user_socket",
       config::parsed("a file's absolute path, of up to 107 bytes", parse_socket_path),
       &T::vhost_user_socket},
      {"dma_device",
       config::parsed("DPDK's name for a DMA device, such as dma_skeleton0", parse_dma_device),
       &T::dma_device},
  };
  return all;
}

void complete_tenants(Config& config) {
  std::set<std::pair<std::string, std::string>> taken;
  std::map<std::string, std::size_t> count_by_device;
  for (const DeviceSettings& each : config.devices) taken.emplace("name", each.device.name);
  for (TenantSettings& tenant : config.tenants) {
    const config::Origins& origins = tenant.origins;
    if (tenant.name.empty()) origins.refuse("name", "a tenant with no name", "`name`");
    if (tenant.tenancy.addresses.empty())
      origins.refuse("addresses", "a tenant with no address", "at least one in `addresses`");
    find_device(tenant, config);
    complete_function(tenant);
    for (const DeviceSettings& each : config.devices) {
      if (tenant.key_file && each.device.name == tenant.device)
        require_channels_for_key(each, origins, "key_file");
    }
    if (++count_by_device[tenant.device] > Tenancy::max_on_a_port) {
      origins.refuse("device", "too many tenants on " + tenant.device,
                     fmt::format("at most {}", Tenancy::max_on_a_port));
    }
    const auto take = [&](const char* key, const std::string& value) {
      if (!taken.emplace(key, value).second)
        origins.refuse(key, fmt::format("{:?} is used twice", value), "another for each tenant");
    };
    take("name", tenant.name);
    for (const wire::IpAddress& address : tenant.tenancy.addresses)
      take("addresses", address.to_string());
    if (tenant.directory) take("directory", *tenant.directory);
    if (tenant.vhost_user_socket) take("vhost_user_socket", *tenant.vhost_user_socket);
    if (!tenant.dma_device.empty()) take("dma_device", tenant.dma_device);
  }
}

}  // namespace spindrift::node
