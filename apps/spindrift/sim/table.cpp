#include <fmt/format.h>

#include "sim/reports.hpp"

namespace spindrift::app::simulator {
namespace {

const std::string absent = "-";

std::string count_text(const sim::TrafficSummary& summary) {
  std::string text = std::to_string(summary.messages - summary.unfinished - summary.failed);
  if (summary.unfinished > 0) text += fmt::format(" of {}", summary.messages);
  if (summary.failed > 0) text += fmt::format(", {} FAILED", summary.failed);
  return text;
}

/// It means something only if all has ended.
std::string last_text(const sim::TrafficSummary& summary) {
  if (summary.unfinished > 0 || !summary.last_completion) return absent;
  return time_text(static_cast<double>(summary.last_completion->count()));
}

std::string jain_text(const sim::TrafficSummary& summary) {
  return summary.jain_index ? fmt::format("{:.3f}", *summary.jain_index) : absent;
}

std::string time_at(const std::optional<sim::Spread>& spread, double sim::Spread::*point) {
  return spread ? time_text(*spread.*point) : absent;
}

}  // namespace

Table table_of_runs(const Study& study) {
  Table table{{"Run", "Last ends", "Wire minimum", "Utilisation", "Jain", "Resent", "Dropped",
               "Pauses", "Queue p95", "RTT mean", "RTT p99"}};
  for (const Run& run : study.runs) {
    const sim::Summary& summary = *run.summary;
    const auto& fabric = run.results.fabric_counters;
    table.push_back(
        {run.name, last_text(summary.total),
         summary.total.unfinished > 0
             ? absent
             : time_text(static_cast<double>(summary.wire_minimum.count())),
         fmt::format("{:.1f}%", 100 * summary.utilisation), jain_text(summary.total),
         fmt::format("{:.2f}%", 100 * summary.resent_share),
         std::to_string(fabric.at("overflowed") + fabric.at("lost") +
                        fabric.at("lost_on_failed_path")),
         std::to_string(fabric.at("pauses")),
         summary.queue_bytes ? fmt::format("{:.1f} kB", summary.queue_bytes->p95 / 1e3) : absent,
         time_at(summary.round_trip_ns, &sim::Spread::mean),
         time_at(summary.round_trip_ns, &sim::Spread::p99)});
  }
  return table;
}

Table table_of_traffic(const Study& study) {
  Table table{
      {"Run", "Traffic", "Messages", "Gbit/s", "Jain", "Median", "p99", "Longest", "Slowdown p99"}};
  for (const Run& run : study.runs) {
    for (std::size_t at = 0; at < run.scenario.traffic.size(); ++at) {
      const sim::TrafficSummary& summary = run.summary->by_traffic[at];
      const auto times = sim::Spread::of(summary.completions_ns);
      table.push_back({run.name, run.scenario.traffic[at].name, count_text(summary),
                       fmt::format("{:.3f}", summary.gigabits), jain_text(summary),
                       time_at(times, &sim::Spread::median), time_at(times, &sim::Spread::p99),
                       time_at(times, &sim::Spread::most),
                       summary.slowdown ? fmt::format("{:.1f}", summary.slowdown->p99) : absent});
    }
  }
  return table;
}

std::string as_text(const Study& study) {
  return aligned(table_of_runs(study), 1) + "\n" + aligned(table_of_traffic(study), 2);
}

}  // namespace spindrift::app::simulator
