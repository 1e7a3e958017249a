// This shows a run's figures as text or as JSON.
#pragma once

#include <string>
#include <vector>

#include "perf/run.hpp"

namespace spindrift::app {

/// A reading has both ends' tallies, taken at nearly the same moment.
struct Reading {
  perf::Tally client;
  perf::Tally server;

  Reading since(const Reading& earlier) const;
};

/// These cover the span between two readings.
struct Figures {
  Figures(const Reading& span, std::optional<BitRate> line_rate);

  double seconds;
  double gigabits_per_second;  // It counts payload, both ways together.
  double million_messages_per_second;
  double million_packets_per_second;
  std::optional<double> share_of_line;  // It is that of the busier direction.
  std::optional<double> client_cycles_per_packet;
  std::optional<double> server_cycles_per_packet;
  std::uint64_t resends;
};

class PerfReport {
 public:
  PerfReport(const perf::Plan& plan, perf::SetupCost client, perf::SetupCost server,
             std::uint32_t server_cores, bool as_json)
      : plan_(plan),
        client_(client),
        server_(server),
        server_cores_(server_cores),
        as_json_(as_json) {}

  // These give what to print. JSON comes all at once, with the summary.
  std::string heading() const;
  std::string add_interval(const Reading& span, Duration end);
  std::string summary(const Reading& span) const;
  void clear() { intervals_.clear(); }

 private:
  std::string columns() const;
  std::string json(const Reading& span) const;

  const perf::Plan& plan_;
  perf::SetupCost client_;
  perf::SetupCost server_;
  std::uint32_t server_cores_;
  bool as_json_;
  std::vector<Figures> intervals_;
  bool has_columns_ = false;
};

/// Describes what the next run would use.
std::string describe(const perf::Settings& settings, bool as_json);

}  // namespace spindrift::app
