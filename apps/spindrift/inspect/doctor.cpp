// The doctor judges this host by these checks.
#include "diagnostics/rdma_core.hpp"
#include "inspect/commands.hpp"
#include "inspect/peer_check.hpp"
#include "net/dpdk/eal.hpp"
#include "net/route_resolver.hpp"
#include "net/socket/listener.hpp"
#include "node/config/config.hpp"
#include "node/in_process_directory.hpp"
#include "os/scheduling.hpp"
#include "provider/verbs/known_versions.hpp"

namespace spindrift::app::inspect {
namespace {

void check_rdma_core(Findings& findings) {
  const auto found = diagnostics::find_rdma_core();
  if (!found)
    return findings.problem("rdma-core", "libibverbs is not installed",
                            "apt-get install libibverbs1");
  if (!found->is_supported) {
    return findings.problem("rdma-core", found->release + " is not supported",
                            fmt::format("use {}", verbs::known_releases));
  }
  Findings::ok("rdma-core", found->release);
}

std::optional<client::Connection> reach_engine(Findings& findings, const std::string& directory) {
  try {
    client::Connection engine{directory};
    Findings::ok("daemon", "it answers in " + directory);
    Findings::ok("permission", fmt::format("user {} may use it", ::geteuid()));
    return engine;
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::permission_denied) {
      findings.problem("permission",
                       fmt::format("user {} has no permission to use {}", ::geteuid(), directory),
                       fmt::format("join the group that `sudo ls -ld {0} {0}/{1}` shows, or have "
                                   "their owner open them to you",
                                   directory, abi::socket_name));
    } else {
      findings.problem("daemon", "no daemon answers in " + directory,
                       fmt::format("`spindrift run --iface NAME -- spindrift doctor`, or start "
                                   "`spindrift daemon --iface NAME`; or set {}",
                                   abi::run_directory_variable));
    }
    return {};
  }
}

/// The daemon's own checks say what they expected.
void check_config(Findings& findings, const char* topic, void (*check)(const node::Config&),
                  const node::Config& config) {
  try {
    check(config);
    Findings::ok(topic, "as the configuration needs");
  } catch (const config::UsageError& error) {
    constexpr std::string_view joint = "; expected ";
    const std::string message = error.what();
    const std::size_t at = message.find(joint);
    findings.problem(topic, message.substr(0, at), "it needs " + message.substr(at + joint.size()));
  }
}

void check_memory(const Json& devices) {
  const std::size_t free = dpdk::free_hugepage_megabytes();
  const auto lacks_them = [](const Json& device) {
    const std::string driver = device.value("driver", "socket");
    const bool is_owned = !is_emulated(device) && driver != "socket" && !driver.starts_with("af_");
    return is_owned && !device.value("hugepages", false);
  };
  if (std::ranges::any_of(devices, lacks_them)) {
    return Findings::note("hugepages", "a port that DPDK owns has none, which is slower",
                          "sysctl vm.nr_hugepages=256, and start the daemon again");
  }
  Findings::ok("hugepages", fmt::format("{} MiB free; only ports that DPDK owns want them", free));
}

void check_cores(const Json& devices) {
  std::size_t cores = 1;
  for (const Json& device : devices) cores = std::max(cores, device.at("cores").size());
  const std::size_t cpus = os::allowed_cpus().size();
  const std::string finding = fmt::format("{} polling, on {} CPUs", cores, cpus);
  if (cores < cpus) return Findings::ok("cores", finding);
  Findings::note("cores", finding + ", which leaves none to applications",
                 "use fewer cores, or more CPUs");
}

void check_link(Findings& findings, const Json& device) {
  const std::string name = text(device.at("name"));
  const std::string interface = text(device.at("interface"));
  Findings::ok("binding",
               fmt::format("{} is on {} ({})", name, interface, device.value("driver", "?")));
  if (device.at("state") != "up") {
    findings.problem("link", name + " is down",
                     fmt::format("check the cable, and `ip link set {} up`", interface));
  }
  if (device.at("gids").empty()) {
    findings.problem("link", name + " has no address", "ip address add ADDRESS dev " + interface);
  }
  constexpr std::size_t best = 4096;
  const std::string finding = fmt::format("{} has RoCE MTU {}", name, text(device.at("mtu")));
  if (device.at("mtu") == best || is_emulated(device)) return Findings::ok("MTU", finding);
  Findings::note(
      "MTU", finding,
      fmt::format("for {}, which is faster, set an MTU of {} or more on {} and all along "
                  "the path (not with af_xdp)",
                  best, best + overhead_of(device), interface));
}

void check_key(Findings& findings, const Json& device) {
  const std::string name = text(device.at("name"));
  Findings::ok("key", key_of(device) == "none"
                          ? name + " has none, so its traffic is not protected"
                          : fmt::format("{} uses {}, and accepts only what is protected", name,
                                        key_of(device)));
  for (const Json& peer : device.value("peers", Json::array())) report_trouble(findings, peer);
}

void check_other_stacks(Findings& findings, const Json& device) {
  if (device.value("sees_ipv4_identification", true) || key_of(device) != "none") return;
  const std::string name = text(device.at("name"));
  const double dropped = number(device.at("counters"), "rx_icrc_errors");
  if (dropped > 0) {
    return findings.problem(
        "plain RoCE",
        fmt::format("{} has no raw socket, and {:.0f} packets failed their ICRC", name, dropped),
        net::foreign_stack_advice);
  }
  Findings::note("plain RoCE",
                 name + " has no raw socket, so over IPv4 its peers must be Spindrift",
                 net::foreign_stack_advice);
}

void check_counters(const Json& device) {
  struct Symptom {
    const char* counter;
    const char* meaning;
    const char* fix;
  };
  constexpr std::array symptoms{
      Symptom{"rx_icrc_errors", "frames arrived damaged",
              "check the cables, and that nothing does NAT"},
      Symptom{"rx_tag_errors", "sealed frames arrived damaged or forged",
              "check the cables, and that nothing does NAT"},
      Symptom{"rx_unsealed", "frames were dropped for not being protected",
              "give every peer the key; other RoCE stacks cannot have it"},
      Symptom{"tx_too_long", "frames no longer fitted the MTU", "raise it again, or connect anew"},
      Symptom{"tx_unresolved", "frames had no route or neighbour",
              "see `ip route` and `ip neighbour`"},
      Symptom{"handover_dropped", "frames found their core too busy",
              "give the cores `cpus` of their own"},
      Symptom{"out_of_buffer", "messages found no receive", "have the application post more"},
  };
  for (const auto& [counter, meaning, fix] : symptoms) {
    const double count = number(device.at("counters"), counter);
    if (count == 0) continue;
    Findings::note(
        "counters",
        fmt::format("{}: {:.0f} {} ({})", text(device.at("name")), count, meaning, counter), fix);
  }
}

}  // namespace

bool doctor(const Request& request) {
  const auto config =
      request.config ? std::optional{node::load_config({.file = request.config})} : std::nullopt;
  const auto peer =
      request.peer ? std::optional{diagnostics::Peer::named(*request.peer)} : std::nullopt;
  Findings findings;
  check_rdma_core(findings);
  const std::filesystem::path directory =
      diagnostics::expected_run_directory(config ? config->run_directory : std::nullopt);
  if (node::InProcessDirectory{directory}.is_in_use())
    diagnostics::connect_to_engine("doctor");  // It throws, and says why.
  auto engine = reach_engine(findings, directory);
  const Json devices =
      engine ? diagnostics::statistics(*engine, request.device).at("devices") : Json::array();
  if (config && !engine) {  // A running daemon has passed these, and holds what they look for.
    check_config(findings, "hugepages", node::check_hugepages, *config);
    check_config(findings, "cores", node::check_cpus, *config);
    check_config(findings, "binding", node::check_ports, *config);
    check_config(findings, "key", node::check_keys, *config);
  } else {
    check_memory(devices);
    check_cores(devices);
  }
  for (const Json& device : devices) {
    check_link(findings, device);
    check_key(findings, device);
    check_other_stacks(findings, device);
    check_counters(device);
  }
  if (engine && peer) check_peer(findings, *engine, devices, *peer);
  return findings.problems() == 0;
}

}  // namespace spindrift::app::inspect
