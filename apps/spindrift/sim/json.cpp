#include <nlohmann/json.hpp>

#include "sim/reports.hpp"

namespace spindrift::app::simulator {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const std::optional<sim::Spread>& spread) {
  if (!spread) return nullptr;
  return {{"mean", spread->mean}, {"median", spread->median}, {"p95", spread->p95},
          {"p99", spread->p99},   {"p99.9", spread->p999},    {"max", spread->most}};
}

Json describe(const std::optional<Duration>& time) { return time ? Json(time->count()) : Json(); }

Json describe(const sim::TrafficSummary& summary) {
  return {{"messages", summary.messages},
          {"unfinished", summary.unfinished},
          {"failed", summary.failed},
          {"last_completion_ns", describe(summary.last_completion)},
          {"gbps", summary.gigabits},
          {"jain_index", summary.jain_index ? Json(*summary.jain_index) : Json()},
          {"completion_ns", describe(sim::Spread::of(summary.completions_ns))},
          {"slowdown", describe(summary.slowdown)}};
}

Json describe_traffic(const Run& run) {
  Json all = Json::array();
  for (std::size_t at = 0; at < run.scenario.traffic.size(); ++at) {
    Json traffic{{"name", run.scenario.traffic[at].name}};
    traffic.update(describe(run.summary->by_traffic[at]));
    traffic["gbps_by_connection"] = run.summary->by_traffic[at].gigabits_by_connection;
    traffic["gbps_by_step"] = run.summary->series.gigabits_by_traffic[at];
    traffic["log"] = Json::array();
    all.push_back(std::move(traffic));
  }
  for (const sim::Message& message : run.results.messages) {
    all[message.traffic]["log"].push_back({message.from, message.to, message.size,
                                           message.start.count(),
                                           message.has_failed ? Json() : describe(message.end)});
  }
  return all;
}

Json describe(const Run& run) {
  const sim::Summary& summary = *run.summary;
  Json step_ends = Json::array();
  for (const Duration end : summary.series.ends) step_ends.push_back(end.count());
  Json json{{"name", run.name},
            {"seed", run.scenario.seed},
            {"base_round_trip_ns", run.results.base_round_trip.count()},
            {"ended_ns", run.results.ended.count()}};
  json.update(describe(summary.total));
  json.update(Json{{"wire_minimum_ns", summary.wire_minimum.count()},
                   {"utilisation", summary.utilisation},
                   {"resent_share", summary.resent_share},
                   {"round_trip_ns", describe(summary.round_trip_ns)},
                   {"queue_bytes", describe(summary.queue_bytes)},
                   {"counters", run.results.host_counters},
                   {"fabric", run.results.fabric_counters},
                   {"notices", run.results.notices},
                   {"step_ends_ns", std::move(step_ends)},
                   {"queue_bytes_by_step", summary.series.deepest_queue},
                   {"top_switch_gbps_by_step", summary.series.gigabits_by_top_switch},
                   {"traffic", describe_traffic(run)}});
  return json;
}

}  // namespace

std::string as_json(const Study& study) {
  Json runs = Json::array();
  for (const Run& run : study.runs) runs.push_back(describe(run));
  const Json all{{"version", 1},
                 {"scenario", study.name},
                 {"description", study.description},
                 {"runs", std::move(runs)}};
  return all.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace spindrift::app::simulator
