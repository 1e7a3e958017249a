// What `spindrift perf` is asked to do.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "options.hpp"

namespace spindrift::app::perf {

enum class Mode : std::uint8_t { write, read, send, atomic, latency, raw };
std::string_view name_of(Mode mode);

/// Of one run. The client chooses them for both ends.
struct Settings {
  Mode mode = Mode::write;
  std::optional<std::uint32_t> chosen_size{};
  std::optional<std::uint32_t> chosen_depth{};
  std::uint32_t queue_pairs = 1;
  std::uint32_t idle_queue_pairs = 0;
  bool is_bidirectional = false;
  bool checks_data = false;
  bool copies_by_system_call = false;
  std::optional<Duration> duration{};
  std::optional<Duration> interval{};
  LabOptions lab{};
  Typed typed{};

  std::uint32_t size() const;
  std::uint32_t depth() const;
  /// Unchecked messages all use the same buffer, as perftest's do.
  std::uint32_t buffers_each_way() const { return checks_data ? depth() : 1; }
};

const std::vector<Option<Settings>>& setting_options();
/// Throws UsageError if settings contradict each other, or need a fabric that is not there.
void refuse_plugins(const Typed& settings);
void check_together(const Settings& settings, bool has_emulated_fabric);

/// Of one end, for as long as it lives.
struct Placement {
  bool is_server = false;
  bool serves_once = false;
  std::string server{};  // for a client. With neither, it is a local pair
  std::string listen_address{};
  std::uint32_t tcp_port = 18516;
  std::optional<std::uint32_t> cores{};
  std::optional<wire::IpAddress> address{};
  std::optional<wire::MacAddress> next_hop{};
  std::vector<std::string> eal_arguments{};
  Typed typed{};

  bool is_local_pair() const { return !is_server && server.empty(); }
};

const std::vector<Option<Placement>>& placement_options();

struct Request {
  Settings settings;
  Placement placement;
  bool as_json = false;
  bool is_interactive = false;
};

/// Throws UsageError if the options do not suit the role.
void check_together(const Request& request);

}  // namespace spindrift::app::perf
