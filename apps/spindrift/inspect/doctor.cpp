#include "inspect/doctor.hpp"

#include "diagnostics/rdma_core.hpp"
#include "inspect/agent_check.hpp"
#include "inspect/commands.hpp"
#include "inspect/link_check.hpp"
#include "inspect/peer_check.hpp"
#include "net/dpdk/eal.hpp"
#include "net/socket/listener.hpp"
#include "node/config/config.hpp"
#include "node/in_process_directory.hpp"
#include "node/run_directory.hpp"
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
  findings.ok("rdma-core", found->release);
}

std::optional<client::Connection> reach_engine(Findings& findings, const std::string& directory) {
  try {
    client::Connection engine{directory};
    findings.ok("daemon", "it answers in " + directory);
    findings.ok("permission", fmt::format("user {} may use it", ::geteuid()));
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
    findings.ok(topic, "as the configuration needs");
  } catch (const config::UsageError& error) {
    constexpr std::string_view joint = "; expected ";
    const std::string message = error.what();
    const std::size_t at = message.find(joint);
    findings.problem(topic, message.substr(0, at), "it needs " + message.substr(at + joint.size()));
  }
}

void check_memory(Findings& findings, const Json& devices) {
  const std::size_t free = dpdk::free_hugepage_megabytes();
  const auto lacks_them = [](const Json& device) {
    const std::string driver = device.value("driver", "socket");
    const bool is_owned = !is_emulated(device) && driver != "socket" && !driver.starts_with("af_");
    return is_owned && !device.value("hugepages", false);
  };
  if (std::ranges::any_of(devices, lacks_them)) {
    return findings.note("hugepages", "a port that DPDK owns has none, which is slower",
                         "sysctl vm.nr_hugepages=256, and start the daemon again");
  }
  findings.ok("hugepages", fmt::format("{} MiB free; only ports that DPDK owns want them", free));
}

void check_cores(Findings& findings, const Json& devices) {
  std::size_t cores = 1;
  for (const Json& device : devices) cores = std::max(cores, device.at("cores").size());
  const std::size_t cpus = os::allowed_cpus().size();
  const std::string finding = fmt::format("{} polling, on {} CPUs", cores, cpus);
  if (cores < cpus) return findings.ok("cores", finding);
  findings.note("cores", finding + ", which leaves none to applications",
                "use fewer cores, or more CPUs");
}

void check_key(Findings& findings, const Json& device) {
  const std::string name = text(device.at("name"));
  findings.ok("key", key_of(device) == "none"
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
  findings.note("plain RoCE", name + " has no raw socket, so over IPv4 its peers must be Spindrift",
                net::foreign_stack_advice);
}

void check_counters(Findings& findings, const Json& device) {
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
    findings.note(
        "counters",
        fmt::format("{}: {:.0f} {} ({})", text(device.at("name")), count, meaning, counter), fix);
  }
}

}  // namespace

Examination::Examination(const Request& request)
    : device_(request.device),
      config_(request.config ? std::optional{node::load_config({.file = request.config})}
                             : std::nullopt),
      peer_(request.peer ? std::optional{diagnostics::Peer::named(*request.peer)} : std::nullopt),
      directory_(
          diagnostics::expected_run_directory(config_ ? config_->run_directory : std::nullopt)) {}

/// Hugepages, cores, adapters and the port's counters are the card's affair.
void Examination::examine_agent(const node::AgentRecord& agent) {
  statistics_ = check_agent(findings_, directory_, agent, device_);
  if (statistics_.is_null()) return;
  for (const Json& device : statistics_.at("devices")) {
    check_link_on_card(findings_, device);
    check_key(findings_, device);
    check_counters(findings_, device);
  }
  if (peer_) {
    findings_.problem("peer", "a card's host sends no probes",
                      "have its operator run `spindrift doctor PEER` there");
  }
}

void Examination::run() {
  check_rdma_core(findings_);
  // Whoever gives a configuration asks about a daemon.
  if (const auto agent = node::AgentRecord::in(directory_);
      agent && (!config_ || node::is_claimed(directory_)))
    return examine_agent(*agent);
  if (node::InProcessDirectory{directory_}.is_in_use())
    diagnostics::connect_to_engine("doctor");  // It throws, and says why.
  auto engine = reach_engine(findings_, directory_);
  if (engine) statistics_ = diagnostics::statistics(*engine, device_);
  const Json devices = engine ? statistics_.at("devices") : Json::array();
  if (config_ && !engine) {  // A running daemon has passed these, and holds what they look for.
    check_config(findings_, "hugepages", node::check_hugepages, *config_);
    check_config(findings_, "cores", node::check_cpus, *config_);
    check_config(findings_, "binding", node::check_ports, *config_);
    check_config(findings_, "key", node::check_keys, *config_);
  } else {
    check_memory(findings_, devices);
    check_cores(findings_, devices);
  }
  if (!engine) return check_idle_adapters(findings_, config_);
  const EngineHost host{diagnostics::statistics(*engine, "")};
  for (const Json& device : devices) {
    check_link(findings_, host, device);
    check_key(findings_, device);
    check_other_stacks(findings_, device);
    check_counters(findings_, device);
  }
  if (peer_) check_peer(findings_, *engine, host, devices, *peer_);
}

bool doctor(const Request& request) {
  Examination examination{request};
  examination.run();
  return examination.findings().problems() == 0;
}

}  // namespace spindrift::app::inspect
