#include "perf/settings.hpp"

#include <netinet/ether.h>

#include <algorithm>
#include <array>

#include "base/limits.hpp"
#include "node/config/algorithm_choice.hpp"
#include "transport/attributes.hpp"

namespace spindrift::app::perf {
namespace {

const config::Choices<Mode> modes{{"write", Mode::write},     {"read", Mode::read},
                                  {"send", Mode::send},       {"atomic", Mode::atomic},
                                  {"latency", Mode::latency}, {"raw", Mode::raw},
                                  {"storage", Mode::storage}};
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

std::optional<std::uint64_t> parse_message_size(const std::string& text) {
  const auto size = parse_size(text);
  return size && *size > 0 && *size <= limits::message_size ? size : std::nullopt;
}

std::optional<Duration> parse_run_time(const std::string& text) {
  // A bare number is seconds, as it is to iperf3 and perftest.
  const auto time = parse_duration(parse_duration(text) ? text : text + "s");
  return time >= 1ms ? time : std::nullopt;
}

config::Schema<Settings> own_options() {
  using config::Case;
  const auto time = config::parsed("a time of 1ms or more, such as 500ms or 10s", parse_run_time);
  const auto on_or_off = config::choice<bool>({{"on", true}, {"off", false}}, Case::lower);
  return {
      {{"--mode", "MODE", "write, read, send, atomic, latency, storage, or raw: no transport ({})"},
       config::choice(modes, Case::lower),
       &Settings::mode},
      {{"--service", "rc|srd", "The kind of queue pair (rc; srd for storage)"},
       config::choice<bool>({{"rc", false}, {"srd", true}}, Case::lower),
       &Settings::has_chosen_srd},
      {{"--targets", "N", "Of storage, each with an address at the server (4)"},
       config::number(1, max_targets),
       &Settings::chosen_targets},
      {{"--size", "BYTES", "Of a message (64K; 64 for latency; up to 128K for storage)"},
       config::parsed("a size from 1 to 2G, such as 4096 or 64K", parse_message_size),
       &Settings::chosen_size},
      {{"--depth", "N", "Messages under way on each queue pair (128 in all)"},
       config::number(1, limits::work_queue_depth),
       &Settings::chosen_depth},
      {{"--qps", "N", "Busy queue pairs ({})"}, config::number(1, limits::max_qp), &Settings::qps},
      {{"--idle-qps", "N", "Further ones, connected and silent ({})"},
       config::number(0, limits::max_qp - 1),
       &Settings::idle_qps},
      {{"--duration", "TIME", "Of the run (5s)"}, time, &Settings::duration},
      {{"--interval", "TIME", "Between two lines (1s)"}, time, &Settings::interval},
      {{"--bidirectional", config::switch_placeholder, "Both ends send"},
       on_or_off,
       &Settings::is_bidirectional},
      {{"--check", config::switch_placeholder, "Check every byte of every message"},
       on_or_off,
       &Settings::checks_data},
      {{"--copies", "direct|process_vm", "Reach memory as in process, or as a daemon does ({})"},
       config::choice<bool>({{"direct", false}, {"process_vm", true}}, Case::lower),
       &Settings::copies_by_system_call}};
}

std::optional<std::string> parse_host(const std::string& text) {
  return !text.empty() && !text.starts_with('-') ? std::optional{text} : std::nullopt;
}

std::optional<wire::IpAddress> parse_unicast(const std::string& text) {
  const auto address = wire::IpAddress::parse(text);
  return address && !address->is_multicast() ? address : std::nullopt;
}

std::optional<wire::MacAddress> parse_mac(const std::string& text) {
  ether_addr mac{};
  if (::ether_aton_r(text.c_str(), &mac) == nullptr) return {};
  return std::to_array(mac.ether_addr_octet);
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

std::string_view name_of(Mode mode) { return modes.at(static_cast<std::size_t>(mode)).first; }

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

const config::Schema<Settings>& setting_options() {
  static const config::Schema<Settings> all = [] {
    config::Schema<Settings> options = own_options();
    for (const auto& lab : node::lab_options()) {
      if (is_among(fabric_options, lab.option) || is_among(device_options, lab.option))
        options.emplace_back(lab, &Settings::lab);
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

const config::Schema<Placement>& placement_options() {
  static const auto host = config::parsed("a host's name or address", parse_host);
  static const config::Schema<Placement> all{
      {{"--client", "HOST", "Be the client of the server there"}, host, &Placement::server},
      {{"--listen", "HOST", "The server's address for its clients' TCP (all)"},
       host,
       &Placement::listen_address},
      {{"--port", "N", "The server's TCP port ({})"},
       config::number(0, 65535),
       &Placement::tcp_port},
      {{"--cores", "N", "Polling cores at this end (1)"},
       config::number(1, limits::cores),
       &Placement::cores},
      {{"--address", "IP", "On the DPDK port (198.18.0.1 for the server, and .2)"},
       config::parsed("a unicast IPv4 or IPv6 address", parse_unicast),
       &Placement::address},
      {{"--next-hop", "MAC", "A router's address, if the peer is not on this link"},
       config::parsed("a MAC address, such as 02:00:00:00:00:01", parse_mac),
       &Placement::next_hop}};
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
