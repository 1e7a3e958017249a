// What a run of the simulator has found. doc/simulator.md defines each figure.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/histogram.hpp"
#include "fabric/conditions.hpp"

namespace spindrift::sim {

struct Message {
  std::uint32_t traffic = 0;
  std::uint32_t from = 0;
  std::uint32_t to = 0;
  std::uint32_t size = 0;
  Duration start{};
  std::optional<Duration> end{};
  bool has_failed = false;
  bool is_read = false;  // its bytes go from `to` to `from`
};

/// Totals up to its time, but for the queue.
struct Sample {
  Duration time{};
  std::vector<std::uint64_t> delivered_by_traffic;
  std::vector<std::uint64_t> bytes_by_top_switch;
  Bytes deepest_queue = 0;
};

struct Results {
  struct Connection {
    std::uint32_t traffic = 0;
    std::uint32_t from = 0;
    std::uint32_t to = 0;
    // After the warm-up.
    std::uint64_t delivered = 0;
    std::uint64_t read = 0;  // of those
    Duration active{};
  };

  Duration base_round_trip{};
  Duration ended{};
  /// What a payload of the MTU takes on the line.
  Bytes full_frame = 0;
  std::vector<Message> messages;
  std::vector<Connection> connections;
  std::vector<Sample> samples;
  Histogram round_trips;  // after the warm-up
  std::map<std::string, std::uint64_t> host_counters;
  std::map<std::string, std::uint64_t> fabric_counters;
  std::vector<std::string> notices;
};

}  // namespace spindrift::sim
