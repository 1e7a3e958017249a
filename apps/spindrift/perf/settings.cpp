#include "perf/settings.hpp"

#include <netinet/ether.h>

#include <algorithm>
#include <array>

#include "base/limits.hpp"
#include "config/values.hpp"
#include "node/config/algorithm_choice.hpp"
#include "transport/attributes.hpp"

namespace spindrift::app::perf {
namespace {

constexpr std::array mode_names{"write", "read", "send", "atomic", "latency", "raw", "storage"};
constexpr std::array fabric_options{"--paths",     "--delay",   "--jitter",    "--loss",
                                    "--duplicate", "--corrupt", "--fail-path", "--seed"};
constexpr std::array device_options{"--rate", "--mtu",         "--transport",
                                    "--cc",   "--path-policy", "--source-ports"};
constexpr std::uint32_t usual_depth = 128;
constexpr std::uint32_t max_targets = 16;
constexpr std::uint64_t max_requests = limits::completion_queue_depth / 4;
constexpr std::uint64_t max_buffer_bytes = std::uint64_t{4} << 30;

bool is_among(const auto& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

bool read_mode(Settings& settings, const std::string& text) {
  const auto* found = std::ranges::find(mode_names, text);
  settings.mode = static_cast<Mode>(found - mode_names.begin());
  return found != mode_names.end();
}

bool read_size(Settings& settings, const std::string& text) {
  const std::uint64_t size = parse_size(text).value_or(0);
  settings.chosen_size = static_cast<std::uint32_t>(size);
  return size > 0 && size <= limits::message_size;
}

config::Option<Settings> switch_option(const char* name, const char* meaning,
                                       bool Settings::*field) {
  return {name, config::switch_placeholder, meaning, "on or off",
          [field](Settings& settings, const std::string& text) {
            settings.*field = text == "on";
            return settings.*field || text == "off";
          }};
}

config::Option<Settings> time_option(const char* name, const char* meaning,
                                     std::optional<Duration> Settings::*field) {
  return {name, "TIME", meaning, "a time of 1ms or more, such as 500ms or 10s",
          [field](Settings& settings, const std::string& text) {
            // A bare number is seconds, as it is to iperf3 and perftest.
            settings.*field = parse_duration(parse_duration(text) ? text : text + "s");
            return settings.*field >= 1ms;
          }};
}

std::vector<config::Option<Settings>> own_options() {
  return {
      {"--mode", "MODE",
       "write, read, send, atomic, latency, storage, or raw: no transport (write)",
       config::one_of({mode_names.begin(), mode_names.end()}), read_mode},
      {"--service", "rc|srd", "The kind of queue pair (rc; srd for storage)", "rc or srd",
       [](Settings& settings, const std::string& text) {
         settings.has_chosen_srd = text == "srd";
         return text == "srd" || text == "rc";
       }},
      config::count_option<Settings>("--targets",
                                     "Of storage, each with an address at the server (4)", 1,
                                     max_targets, &Settings::chosen_targets),
      {"--size", "BYTES", "Of a message (64K; 64 for latency; up to 128K for storage)",
       "a size from 1 to 2G, such as 4096 or 64K", read_size},
      config::count_option<Settings>("--depth",
                                     "Messages under way on each queue pair (128 in all)", 1,
                                     limits::work_queue_depth, &Settings::chosen_depth),
      config::count_option<Settings>("--qps", "Busy queue pairs (1)", 1, limits::max_qp,
                                     &Settings::qps),
      config::count_option<Settings>("--idle-qps", "Further ones, connected and silent (0)", 0,
                                     limits::max_qp - 1, &Settings::idle_qps),
      time_option("--duration", "Of the run (5s)", &Settings::duration),
      time_option("--interval", "Between two lines (1s)", &Settings::interval),
      switch_option("--bidirectional", "Both ends send", &Settings::is_bidirectional),
      switch_option("--check", "Check every byte of every message", &Settings::checks_data),
      {"--copies", "direct|process_vm", "Reach memory as in process, or as a daemon does (direct)",
       "direct or process_vm", [](Settings& settings, const std::string& text) {
         settings.copies_by_system_call = text == "process_vm";
         return settings.copies_by_system_call || text == "direct";
       }}};
}

config::Option<Placement> host_option(const char* name, const char* meaning,
                                      std::string Placement::*field) {
  return {name, "HOST", meaning, "a host's name or address",
          [field](Placement& placement, const std::string& text) {
            placement.*field = text;
            return !text.empty() && !text.starts_with('-');
          }};
}

bool read_next_hop(Placement& placement, const std::string& text) {
  ether_addr mac{};
  if (::ether_aton_r(text.c_str(), &mac) == nullptr) return false;
  placement.next_hop = std::to_array(mac.ether_addr_octet);
  return true;
}

void refuse_if(bool is_wrong, const std::string& option, const char* reason) {
  if (is_wrong) throw config::UsageError{fmt::format("{}: {}", option, reason)};
}

void check_service(const Settings& settings) {
  const Mode mode = settings.mode;
  if (!settings.is_srd()) return;
  refuse_if(mode == Mode::atomic || mode == Mode::raw, "--service",
            "this mode has no SRD; expected rc");
  refuse_if(!settings.lab.spray, "--transport",
            "SRD needs channels; expected auto, or --service rc");
  refuse_if((mode == Mode::send || mode == Mode::latency) &&
                settings.size() > transport::mtu_bytes(settings.lab.mtu),
            "--size", "an SRD SEND is one packet; expected at most --mtu");
}

void check_storage(const Settings& settings) {
  if (settings.mode != Mode::storage) return;
  refuse_if(settings.size() % storage_block != 0, "--size",
            "storage moves whole blocks; expected a multiple of 4K");
  refuse_if(settings.is_bidirectional, "--bidirectional",
            "only the server has targets; expected another mode");
  refuse_if(settings.idle_qps > 0, "--idle-qps", "storage has none; expected another mode");
  refuse_if(std::uint64_t{settings.qps} * settings.targets() > limits::max_qp, "--qps",
            "too many with --targets; expected at most 262144 in all");
}

}  // namespace

std::string_view name_of(Mode mode) { return mode_names.at(static_cast<std::size_t>(mode)); }

std::uint32_t Settings::size() const {
  if (mode == Mode::atomic) return sizeof(std::uint64_t);
  if (chosen_size) return *chosen_size;
  if (mode == Mode::latency) return 64;
  if (mode == Mode::storage) return 128 << 10;
  return mode == Mode::send && is_srd() ? transport::mtu_bytes(lab.mtu) : 64 << 10;
}

std::uint32_t Settings::depth() const {
  if (mode == Mode::raw) return 1;
  // An answer can overtake the acknowledgement of its question.
  if (mode == Mode::latency) return 4;
  return chosen_depth.value_or(std::max(usual_depth / qps, 2U));
}

const std::vector<config::Option<Settings>>& setting_options() {
  static const std::vector<config::Option<Settings>> all = [] {
    std::vector<config::Option<Settings>> options = own_options();
    for (const node::LabOption& lab : node::lab_options()) {
      if (!is_among(fabric_options, lab.name) && !is_among(device_options, lab.name)) continue;
      options.push_back({lab.name, lab.placeholder, lab.meaning, lab.accepted,
                         [&lab](Settings& settings, const std::string& text) {
                           return lab.read(settings.lab, text);
                         },
                         lab.settle});
    }
    return options;
  }();
  return all;
}

void refuse_plugins(const config::Typed& settings) {
  for (const auto& [name, value] : settings) {
    refuse_if(name == "--cc" && node::names_plugin(value), name,
              "a server loads no code on a client's word; expected a plug-in only in a local pair");
  }
}

void check_together(const Settings& settings, bool has_emulated_fabric) {
  check_together(settings.lab);
  if (!has_emulated_fabric) refuse_plugins(settings.typed);
  for (const auto& [name, value] : settings.typed) {
    refuse_if(!has_emulated_fabric && is_among(fabric_options, name), name,
              "only a local pair has an emulated fabric; expected no --client");
  }
  check_service(settings);
  check_storage(settings);
  const std::uint64_t busy = settings.qps;
  refuse_if(settings.mode == Mode::latency && settings.is_bidirectional, "--bidirectional",
            "latency goes both ways already; expected another mode");
  refuse_if(busy + settings.idle_qps > limits::max_qp, "--idle-qps",
            "too many with --qps; expected at most 262144 in all");
  refuse_if(busy * settings.depth() > max_requests, "--depth",
            "too deep for --qps; expected at most 1048576 messages in all");
  refuse_if(
      busy * settings.buffers_each_way() * settings.targets() * settings.size() > max_buffer_bytes,
      "--size", "too large for --qps and, with --check, --depth; expected at most 4G in all");
}

const std::vector<config::Option<Placement>>& placement_options() {
  static const std::vector<config::Option<Placement>> all{
      host_option("--client", "Be the client of the server there", &Placement::server),
      host_option("--listen", "The server's address for its clients' TCP (all)",
                  &Placement::listen_address),
      config::count_option<Placement>("--port", "The server's TCP port (18516)", 0, 65535,
                                      &Placement::tcp_port),
      config::count_option<Placement>("--cores", "Polling cores at this end (1)", 1, limits::cores,
                                      &Placement::cores),
      {"--address", "IP", "On the DPDK port (198.18.0.1 for the server, and .2)",
       "a unicast IPv4 or IPv6 address",
       [](Placement& placement, const std::string& text) {
         placement.address = wire::IpAddress::parse(text);
         return placement.address && !placement.address->is_multicast();
       }},
      {"--next-hop", "MAC", "A router's address, if the peer is not on this link",
       "a MAC address, such as 02:00:00:00:00:01", read_next_hop}};
  return all;
}

void check_together(const Request& request) {
  const Placement& placement = request.placement;
  const bool is_local = placement.is_local_pair();
  refuse_if(
      is_local && !placement.eal_arguments.empty(), "--",
      "a local pair has ports of its own; expected --server or --client before EAL arguments");
  refuse_if(placement.is_server && !placement.server.empty(), "--client",
            "it excludes --server; expected one of them");
  constexpr const char* for_server = "only a server takes it; expected --server";
  refuse_if(!placement.is_server && placement.serves_once, "--once", for_server);
  for (const auto& [name, value] : placement.typed) {
    refuse_if(!placement.is_server && name == "--listen", name, for_server);
    refuse_if(is_local && name != "--cores", name,
              "a local pair has no use for it; expected --server or --client");
  }
  if (placement.is_server) {
    constexpr const char* for_client = "the client chooses it; expected no --server";
    for (const auto& [name, value] : request.settings.typed) refuse_if(true, name, for_client);
    refuse_if(request.as_json, "--json", for_client);
    refuse_if(request.is_interactive, "--interactive", for_client);
  }
  refuse_if(!is_local && placement.eal_arguments.empty(),
            placement.is_server ? "--server" : "--client",
            "no port is named; expected EAL arguments, such as `-- -a 0000:03:00.0`");
  check_together(request.settings, is_local);
}

}  // namespace spindrift::app::perf
