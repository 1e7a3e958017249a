// These are the options of the lab and of the daemon.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>
#include <vector>

#include "config/setting.hpp"
#include "congestion/controller.hpp"
#include "fabric/fabric.hpp"
#include "node/config/key_choice.hpp"
#include "spray/path_settings.hpp"

namespace spindrift::node {

struct LabOptions {
  std::uint32_t hosts = 2;
  fabric::Conditions conditions{};
  std::optional<std::uint64_t> seed{};
  ibv_mtu mtu = IBV_MTU_4096;
  bool spray = true;
  std::optional<congestion::Algorithm> algorithm{};  // Channels and plain peers both use it.
  spray::PathSettings paths{};
  std::vector<double> weights{};  // Each host has one, or none has.
  KeyFile key_file{};
  std::string pcap_file{};
  std::string stats_file{};
  bool in_process = false;
  config::Typed typed{};

  /// Returns the conditions with the topology's number of hosts, and room for what the links hold
  /// in flight.
  fabric::Conditions fabric() const;

  /// On a link with no limit, congestion control plans for about what one core can fill.
  static constexpr BitRate unlimited_rate = BitRate::gigabits(40);
  /// A fabric holds no more frames than this, however long and fast its links are.
  static constexpr std::size_t max_capacity = 1 << 17;
};

/// These are kept as they were typed, and load_config() reads them.
struct DaemonOptions {
  std::optional<std::string> file{};
  std::vector<std::string> interfaces{};
  std::optional<std::string> driver{};
  std::optional<std::string> cores{};
  std::optional<std::string> metrics{};
  KeyFile key_file{};
  bool only_check = false;

  bool names_devices() const { return file || !interfaces.empty(); }
};

const config::Schema<LabOptions>& lab_options();
/// `run` has these of the daemon's options, which name interfaces, their driver and their key.
config::Schema<DaemonOptions> interface_options();
config::Schema<DaemonOptions> daemon_options();

/// Throws UsageError if options contradict each other.
void check_together(const LabOptions& options);

}  // namespace spindrift::node
