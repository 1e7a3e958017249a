// One web page, which needs no other file and has no script.
#include <fmt/format.h>

#include "sim/plot.hpp"
#include "sim/reports.hpp"

namespace spindrift::app::simulator {
namespace {

constexpr std::size_t max_points = 200;

constexpr const char* style = R"(
:root { color-scheme: light dark; --rule: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1180px; margin: 2em auto; padding: 0 1em; }
h2 { margin: 1.6em 0 .2em; border-top: 1px solid var(--rule); padding-top: .8em; }
.table { overflow-x: auto; margin: 1em 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: .2em .7em; border-bottom: 1px solid var(--rule); text-align: right; }
.name { text-align: left; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 460px), 1fr)); gap: 1em 2em; }
figure { margin: 0; } figcaption { font-weight: 600; }
.legend, .facts { font-size: 13px; margin: .2em 0; } .legend span { white-space: nowrap; margin-right: 1em; }
svg text { fill: currentColor; font-size: 12px; } .mid { text-anchor: middle; } .end { text-anchor: end; }
.grid { stroke: var(--rule); } .bare .grid { stroke: none; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round; }
.heat { fill: #1f77c8; shape-rendering: crispEdges; }
.c0 { color: #1f77c8; } .c1 { color: #e0700f; } .c2 { color: #1a9e6e; } .c3 { color: #cc4f9a; }
.c4 { color: #8a63d2; } .c5 { color: #b39700; } .c6 { color: #35b4d4; } .c7 { color: #888; }
)";

std::string html_of(const Table& table, std::size_t names) {
  std::string html = R"(<div class="table"><table>)";
  for (const auto& row : table) {
    html += "<tr>";
    for (std::size_t at = 0; at < row.size(); ++at) {
      html += fmt::format("<{0}{1}>{2}</{0}>", &row == table.data() ? "th" : "td",
                          at < names ? R"( class="name")" : "", escaped(row[at]));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

Line distribution_of(const std::string& name, const std::vector<double>& sorted_ns) {
  Line line{name, {}, {}};
  if (sorted_ns.empty()) return line;
  const std::size_t points = std::min(sorted_ns.size(), max_points);
  line.x.push_back(sorted_ns.front() / 1e3);
  line.y.push_back(0);
  for (std::size_t point = 1; point <= points; ++point) {
    const std::size_t count = point * sorted_ns.size() / points;
    line.x.push_back(sorted_ns[count - 1] / 1e3);
    line.y.push_back(100.0 * static_cast<double>(count) / static_cast<double>(sorted_ns.size()));
  }
  return line;
}

std::string completion_plot(const std::vector<Line>& lines) {
  return line_plot({"Completion times", "µs", "% of messages", true}, lines);
}

std::string facts_of(const Run& run) {
  const sim::Scenario& scenario = run.scenario;
  const engine::DeviceConfig& device = scenario.device;
  std::string facts =
      fmt::format("{} hosts at {:g} Gbit/s, base round trip {}, {} under {}, {}, seed {}.",
                  scenario.fabric.topology.hosts, scenario.fabric.rate->bits_per_second() / 1e9,
                  time_text(static_cast<double>(run.results.base_round_trip.count())),
                  device.spray ? "channels" : "plain RoCEv2",
                  (device.spray ? device.channel_controller : device.plain_controller).name,
                  scenario.fabric.switching.pfc ? "PFC" : "no PFC", scenario.seed);
  for (const std::string& notice : run.results.notices) facts += " Notice: " + notice + ".";
  return escaped(facts);
}

std::string plots_of(const Run& run) {
  const sim::Series& series = run.summary->series;
  const bool is_long = run.results.ended > 5ms;
  const std::string time = is_long ? "Time, ms" : "Time, µs";
  std::vector<double> ends;
  ends.reserve(series.ends.size());
  for (const Duration end : series.ends) ends.push_back(ratio(end, is_long ? 1ms : 1us));

  std::vector<Line> throughput;
  std::vector<Line> completions;
  for (std::size_t at = 0; at < run.scenario.traffic.size(); ++at) {
    const std::string& name = run.scenario.traffic[at].name;
    throughput.push_back({name, ends, series.gigabits_by_traffic[at]});
    completions.push_back(distribution_of(name, run.summary->by_traffic[at].completions_ns));
  }
  Line queue{"", ends, series.deepest_queue};
  for (double& bytes : queue.y) bytes /= 1e3;
  std::string tier = fabric::name_of({run.scenario.fabric.topology.top()});
  tier.pop_back();
  return line_plot({"Throughput", time, "Gbit/s delivered"}, throughput) +
         line_plot({"Deepest queue", time, "kB"}, {queue}) + completion_plot(completions) +
         heat_map({"Path use: what each " + tier + " sends", time, tier}, ends,
                  series.gigabits_by_top_switch, "Gbit/s");
}

}  // namespace

std::string as_html(const Study& study) {
  std::string html = fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}: spindrift sim</title><style>{1}</style></head><body>
<h1>{0}</h1><p>{2}</p><p class="facts">Simulated by Spindrift {3}, in virtual time.</p>
)",
      escaped(study.name), style, escaped(study.description), SPINDRIFT_VERSION);
  html += html_of(table_of_runs(study), 1) + html_of(table_of_traffic(study), 2);
  if (study.runs.size() > 1 && study.runs.size() <= colour_count) {
    std::vector<Line> lines;
    lines.reserve(study.runs.size());
    for (const Run& run : study.runs)
      lines.push_back(distribution_of(run.name, run.summary->total.completions_ns));
    html += R"(<div class="plots">)" + completion_plot(lines) + "</div>\n";
  }
  for (const Run& run : study.runs) {
    html += fmt::format(R"(<h2>{}</h2><p class="facts">{}</p><div class="plots">{}</div>)",
                        escaped(run.name), facts_of(run), plots_of(run));
  }
  return html + "</body></html>\n";
}

}  // namespace spindrift::app::simulator
