// The options of the lab and of the daemon, and how the lab's values are read.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>
#include <vector>

#include "config/option.hpp"
#include "congestion/controller.hpp"
#include "fabric/fabric.hpp"
#include "spray/path_settings.hpp"

namespace spindrift::node {

struct LabOptions {
  std::uint32_t hosts = 2;
  fabric::Conditions conditions{};
  std::optional<std::uint64_t> seed{};
  ibv_mtu mtu = IBV_MTU_4096;
  bool spray = true;
  std::optional<congestion::Algorithm> algorithm{};  // for channels and plain peers alike
  spray::PathSettings paths{};
  std::vector<double> weights{};  // by host
  std::string pcap_file{};
  std::string stats_file{};
  bool in_process = false;
  config::Typed typed{};

  /// With the topology's number of hosts, and room for what the links hold in flight.
  fabric::Conditions fabric() const;

  /// What congestion control plans for on a link with no limit: about what one core can fill.
  static constexpr BitRate unlimited_rate = BitRate::gigabits(40);
  /// The most frames that a fabric holds, however long and fast its links are.
  static constexpr std::size_t max_capacity = 1 << 17;
};

/// As they were typed.
struct DaemonOptions {
  std::optional<std::string> file{};
  std::vector<std::string> interfaces{};
  std::optional<std::string> driver{};
  std::optional<std::string> cores{};
  std::optional<std::string> metrics{};
  bool only_check = false;

  bool names_devices() const { return file || !interfaces.empty(); }
};

using LabOption = config::Option<LabOptions>;

const std::vector<LabOption>& lab_options();
/// Throws UsageError if options contradict each other.
void check_together(const LabOptions& options);

}  // namespace spindrift::node
