#include "node/config/config_keys.hpp"

#include <net/if.h>

#include <cctype>
#include <set>

#include "net/dpdk/adapters.hpp"
#include "net/socket/source_ports.hpp"
#include "node/config/transport_settings.hpp"

namespace spindrift::node {
namespace {

constexpr std::size_t max_devices = 32;
constexpr std::size_t max_device_name = 63;

config::Choices<Driver> interface_drivers() {
  return {{"socket", Driver::socket}, {"af_packet", Driver::af_packet}, {"af_xdp", Driver::af_xdp}};
}

std::optional<std::string> parse_device_name(const std::string& text) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  const bool is_name =
      !text.empty() && text.size() <= max_device_name && std::ranges::all_of(text, is_allowed);
  return is_name ? std::optional{text} : std::nullopt;
}

bool read_interface(DeviceSettings& settings, const std::string& text) {
  settings.interface = text;
  return !text.empty() &&
         text.find_first_of(std::string{"/:%, \t\r\n"} + '\0') == std::string::npos;
}

bool read_address(DeviceSettings& settings, const std::string& text) {
  const std::size_t slash = text.find('/');
  if (slash == std::string::npos) return false;
  const auto address = wire::IpAddress::parse(text.substr(0, slash));
  const auto length = parse_count(text.substr(slash + 1));
  if (!address || !length || address->is_multicast() || *length > 8 * address->on_wire().size())
    return false;
  settings.addresses.push_back({*address, static_cast<std::uint8_t>(*length)});
  return true;
}

bool read_cpu(Config& config, const std::string& text) {
  const auto cpu = static_cast<unsigned>(
      std::min<std::uint64_t>(parse_count(text).value_or(CPU_SETSIZE), CPU_SETSIZE));
  const bool is_new = std::ranges::count(config.cpus, cpu) == 0;
  config.cpus.push_back(cpu);
  return cpu < CPU_SETSIZE && is_new && config.cpus.size() <= wire::max_cores;
}

std::optional<Endpoint> parse_endpoint(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const bool has_host = colon != std::string::npos;
  std::string host = has_host ? text.substr(0, colon) : "127.0.0.1";
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
  if (is_bracketed) host = host.substr(1, host.size() - 2);
  const auto address = wire::IpAddress::parse(host);
  const std::uint64_t port = parse_count(has_host ? text.substr(colon + 1) : text).value_or(0);
  if (!address || address->is_v4() == is_bracketed || port == 0 || port > UINT16_MAX) return {};
  return Endpoint{host, static_cast<std::uint16_t>(port)};
}

void complete(DeviceSettings& settings, std::size_t index) {
  const config::Origins& origins = settings.origins;
  check_transport_keys(settings);
  use_key_file(settings.device, settings.key_file);
  if (settings.key_file) require_channels_for_key(settings, origins, "transport");
  if (!origins.has("name")) settings.device.name = fmt::format("spindrift{}", index);
  if (!settings.dpdk.empty()) settings.driver = Driver::dpdk;
  if (settings.driver == Driver::socket) {
    // Each source port is a socket, so all channels share a few.
    if (!origins.has("source_ports"))
      settings.device.paths.pinned_ports = net::SourcePorts::default_bases();
  } else if (origins.has("udp_port")) {
    origins.refuse("udp_port", fmt::format("{} always uses 4791", name_of(settings.driver)),
                   "it only with the driver socket");
  }
  if (origins.has("vf") && dpdk::bus_of(settings.dpdk) != dpdk::Bus::vmbus)
    origins.refuse("vf", "only Hyper-V pairs a port with a function",
                   "`dpdk = \"vmbus:UUID\"` too");
  if (settings.dpdk.empty()) {
    if (settings.interface.empty())
      origins.refuse("interface", "a device with no port", "`interface` or `dpdk`");
    for (const char* key : {"mtu", "addresses"}) {
      if (origins.has(key))
        origins.refuse(key, "the kernel sets this on a shared interface", "it only with `dpdk`");
    }
    return;
  }
  if (origins.has("driver"))
    origins.refuse("driver", "DPDK picks the driver of its own port", "it only without `dpdk`");
  if (settings.interface.empty()) settings.interface = settings.device.name;
  if (settings.interface.size() >= IF_NAMESIZE) {
    origins.refuse("interface", fmt::format("{:?} is too long", settings.interface),
                   "an `interface` of at most 15 letters");
  }
}

}  // namespace

void require_channels_for_key(const DeviceSettings& device, const config::Origins& origins,
                              const char* key) {
  if (device.device.spray) return;
  origins.refuse(key, "under a key, plain RoCEv2 is neither sent nor accepted",
                 "the transport auto, or no key");
}

std::string name_of(Driver driver) {
  for (const auto& [name, value] : interface_drivers()) {
    if (value == driver) return name;
  }
  return "DPDK";
}

config::Syntax<std::string> device_name() {
  return {"up to 63 letters, digits, - and _", parse_device_name};
}

const config::Schema<Config>& daemon_keys() {
  using runtime::Idle;
  static const config::Schema<Config> all{
      config::version_setting<Config>(config_version),
      {"run_directory", "an absolute path",
       [](Config& config, const std::string& text) {
         return config.run_directory.emplace(text).is_absolute();
       }},
      {{"cores", "--cores", "N", "Polling cores ({})"},
       config::number(1, wire::max_cores),
       &Config::cores},
      {"cpus",
       fmt::format("a list of up to {} different CPU numbers, such as [2, 3]", wire::max_cores),
       read_cpu, config::Form::list},
      {"idle", config::choice<Idle>({{"sleep", Idle::sleep}, {"spin", Idle::spin}}), &Config::idle},
      {"hugepages",
       config::choice<Hugepages>({{"auto", Hugepages::where_present},
                                  {"true", Hugepages::always},
                                  {"false", Hugepages::none}}),
       &Config::hugepages},
      {{"metrics", "--metrics", "[ADDRESS:]PORT",
        "Answer Prometheus, on loopback if no address is given"},
       config::parsed("a TCP port on loopback, such as 9479, or 192.0.2.1:9479 or [::]:9479",
                      parse_endpoint),
       &Config::metrics},
      key_setting(&Config::key_file),
  };
  return all;
}

const config::Schema<DeviceSettings>& device_keys() {
  using Device = engine::DeviceConfig;
  using Settings = DeviceSettings;
  static const config::Schema<Settings> all = with_transport_keys<Settings>({
      {"name", device_name(), config::nested<&Settings::device, &Device::name>},
      {{"interface", "--iface", "NAME", "Have a device on this interface; may be repeated"},
       "the name of a network interface",
       read_interface},
      {{"driver", "--driver", "socket|af_packet|af_xdp",
        "How to share it with the kernel ({}, which needs no privilege)"},
       config::choice(interface_drivers()),
       &Settings::driver},
      // The ports above are those that packets are sent from.
      {"udp_port", config::number(1, wire::first_source_port - 1),
       config::nested<&Settings::device, &Device::udp_port>},
      {"dpdk",
       "a PCI address such as 0000:03:00.0, auxiliary:NAME, vmbus:UUID, or a virtual device "
       "net_NAME",
       [](Settings& settings, const std::string& text) {
         settings.dpdk = text;
         return dpdk::bus_of(text) != dpdk::Bus::none;
       }},
      {"vf", "a PCI address such as 0002:00:02.0",
       [](Settings& settings, const std::string& text) {
         settings.vf = text;
         return dpdk::bus_of(text) == dpdk::Bus::pci;
       }},
      {"mtu", config::number(576, 9600), &Settings::mtu},
      {"addresses", "a list of addresses with their prefix lengths, such as [\"192.0.2.1/24\"]",
       read_address, config::Form::list},
      config::rate_setting<Settings>(&Settings::rate),
      key_setting(&Settings::key_file),
      {"round_trip", config::time("1us", "1s"),
       config::nested<&Settings::device, &Device::min_round_trip>},
      {"weight", config::weight(), config::nested<&Settings::device, &Device::weight>},
      {"dscp", config::number(0, 63), config::nested<&Settings::device, &Device::dscp>},
      {"cnp_dscp", config::number(0, 63), config::nested<&Settings::device, &Device::cnp_dscp>},
  });
  return all;
}

void complete(Config& config) {
  if (config.devices.empty() || config.devices.size() > max_devices) {
    config.origins.refuse("device", fmt::format("{} devices", config.devices.size()),
                          fmt::format("1 to {} [[device]] tables", max_devices));
  }
  if (!config.cpus.empty()) {
    if (config.origins.has("cores") && config.cores != config.cpus.size()) {
      config.origins.refuse("cpus",
                            fmt::format("{} CPUs for {} cores", config.cpus.size(), config.cores),
                            "one for each");
    }
    config.cores = static_cast<std::uint16_t>(config.cpus.size());
  }
  std::set<std::pair<std::string, std::string>> taken;
  for (std::size_t index = 0; index < config.devices.size(); ++index) {
    DeviceSettings& settings = config.devices[index];
    if (!settings.key_file) settings.key_file = config.key_file;
    complete(settings, index);
    for (const auto& [key, value] : {std::pair{"name", settings.device.name},
                                     {"interface", settings.interface},
                                     {"dpdk", settings.dpdk}}) {
      if (!value.empty() && !taken.emplace(key, value).second) {
        settings.origins.refuse(key, fmt::format("{:?} is used twice", value),
                                "another for each device");
      }
    }
  }
}

}  // namespace spindrift::node
