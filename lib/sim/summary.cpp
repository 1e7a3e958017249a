#include "sim/summary.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "transport/attributes.hpp"

namespace spindrift::sim {
namespace {

constexpr std::size_t max_steps = 256;

double nanoseconds_in(Duration time) { return static_cast<double>(time.count()); }
double gigabits_of(std::uint64_t bytes, Duration time) {
  return time > Duration{} ? 8 * static_cast<double>(bytes) / nanoseconds_in(time) : 0;
}

std::optional<double> jain_index_of(const std::vector<double>& rates) {
  const double sum = std::accumulate(rates.begin(), rates.end(), 0.0);
  const double squares = std::inner_product(rates.begin(), rates.end(), rates.begin(), 0.0);
  if (squares == 0) return {};
  return sum * sum / (static_cast<double>(rates.size()) * squares);
}

class Analyst {
 public:
  Analyst(const Scenario& scenario, const Results& results)
      : scenario_(scenario),
        results_(results),
        mtu_(transport::mtu_bytes(scenario.device.link_state.mtu)) {}

  /// Of one kind of traffic, or of all.
  TrafficSummary sum_up(std::optional<std::uint32_t> only) const {
    TrafficSummary summary;
    std::vector<double> slowdowns;
    for (const Message& message : results_.messages) {
      if (only.value_or(message.traffic) != message.traffic) continue;
      ++summary.messages;
      if (!message.end || message.has_failed) {
        ++(message.end ? summary.failed : summary.unfinished);
        continue;
      }
      summary.last_completion = std::max(summary.last_completion, message.end);
      if (message.start < scenario_.warm_up) continue;
      const Duration took = *message.end - message.start;
      summary.completions_ns.push_back(nanoseconds_in(took));
      slowdowns.push_back(ratio(took, time_alone(message)));
    }
    std::ranges::sort(summary.completions_ns);
    summary.slowdown = Spread::of(std::move(slowdowns));

    std::uint64_t delivered = 0;
    Duration active{};
    for (const Results::Connection& connection : results_.connections) {
      if (only.value_or(connection.traffic) != connection.traffic) continue;
      delivered += connection.delivered;
      active = std::max(active, connection.active);
      if (scenario_.traffic[connection.traffic].pattern != Traffic::Pattern::poisson &&
          connection.active > Duration{}) {
        summary.gigabits_by_connection.push_back(
            gigabits_of(connection.delivered, connection.active));
      }
    }
    summary.gigabits = gigabits_of(delivered, only ? active : measured());
    summary.jain_index = jain_index_of(summary.gigabits_by_connection);
    return summary;
  }

  Duration wire_minimum() const {
    std::vector<Bytes> by_link(std::size_t{2} * scenario_.fabric.topology.hosts);
    for (const Message& message : results_.messages) {
      const std::size_t source = message.is_read ? message.to : message.from;
      const std::size_t sink = message.is_read ? message.from : message.to;
      by_link[2 * source] += bytes_on_line(message);
      by_link[2 * sink + 1] += bytes_on_line(message);
    }
    return scenario_.fabric.rate->time_for(std::ranges::max(by_link));
  }

  double utilisation() const {
    std::vector<std::uint64_t> by_host(scenario_.fabric.topology.hosts);
    for (const Results::Connection& connection : results_.connections) {
      by_host[connection.to] += connection.delivered - connection.read;
      by_host[connection.from] += connection.read;
    }
    return gigabits_of(std::ranges::max(by_host), measured()) * 1e9 *
           static_cast<double>(results_.full_frame) / static_cast<double>(mtu_) /
           scenario_.fabric.rate->bits_per_second();
  }

  /// A channel also numbers RC's acknowledgements, and those are no part of the whole.
  double resent_share() const {
    const auto& counters = results_.host_counters;
    const std::uint64_t fresh =
        counters.at("rc_sent") - counters.at("rc_resent") + counters.at("srd_sent");
    return static_cast<double>(counters.at("spray_resent") + counters.at("rc_resent")) /
           static_cast<double>(std::max<std::uint64_t>(fresh, 1));
  }

  std::optional<Spread> round_trip() const {
    const Histogram& times = results_.round_trips;
    if (times.count() == 0) return {};
    const auto at = [&](double share) { return nanoseconds_in(times.quantile(share)); };
    return Spread{nanoseconds_in(times.mean()), at(0.5), at(0.95), at(0.99), at(0.999), at(1)};
  }

  std::optional<Spread> queue() const {
    std::vector<double> depths;
    for (const Sample& sample : results_.samples) {
      if (sample.time >= scenario_.warm_up)
        depths.push_back(static_cast<double>(sample.deepest_queue));
    }
    return Spread::of(std::move(depths));
  }

  Series series() const {
    const std::vector<Sample>& samples = results_.samples;
    Series series;
    series.gigabits_by_traffic.resize(scenario_.traffic.size());
    series.gigabits_by_top_switch.resize(samples.front().bytes_by_top_switch.size());
    const std::size_t stride = (samples.size() + max_steps - 1) / max_steps;
    for (std::size_t at = 0; at + stride < samples.size(); at += stride) {
      const auto step = std::span{samples}.subspan(at, stride + 1);
      const auto add_rates = [&](std::vector<std::vector<double>>& rows, auto Sample::*totals) {
        for (std::size_t row = 0; row < rows.size(); ++row) {
          rows[row].push_back(gigabits_of((step.back().*totals)[row] - (step.front().*totals)[row],
                                          step.back().time - step.front().time));
        }
      };
      series.ends.push_back(step.back().time);
      add_rates(series.gigabits_by_traffic, &Sample::delivered_by_traffic);
      add_rates(series.gigabits_by_top_switch, &Sample::bytes_by_top_switch);
      series.deepest_queue.push_back(static_cast<double>(
          std::ranges::max_element(step.subspan(1), {}, &Sample::deepest_queue)->deepest_queue));
    }
    return series;
  }

 private:
  Duration measured() const { return results_.ended - scenario_.warm_up; }
  Bytes bytes_on_line(const Message& message) const {
    return message.size + (message.size + mtu_ - 1) / mtu_ * (results_.full_frame - mtu_);
  }
  Duration time_alone(const Message& message) const {
    const fabric::Conditions& fabric = scenario_.fabric;
    const Bytes first = std::min(bytes_on_line(message), results_.full_frame);
    return fabric.round_trip(fabric.topology.links_between(message.from, message.to), first) +
           fabric.rate->time_for(bytes_on_line(message) - first);
  }

  const Scenario& scenario_;
  const Results& results_;
  Bytes mtu_;
};

}  // namespace

std::optional<Spread> Spread::of(std::vector<double> values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  const auto at = [&](double share) {
    return values[static_cast<std::size_t>(std::ceil(share * count)) - 1];
  };
  return Spread{std::accumulate(values.begin(), values.end(), 0.0) / count,
                at(0.5),
                at(0.95),
                at(0.99),
                at(0.999),
                values.back()};
}

Summary::Summary(const Scenario& scenario, const Results& results) {
  const Analyst analyst{scenario, results};
  for (std::uint32_t traffic = 0; traffic < scenario.traffic.size(); ++traffic)
    by_traffic.push_back(analyst.sum_up(traffic));
  total = analyst.sum_up({});
  wire_minimum = analyst.wire_minimum();
  utilisation = analyst.utilisation();
  resent_share = analyst.resent_share();
  round_trip_ns = analyst.round_trip();
  queue_bytes = analyst.queue();
  series = analyst.series();
}

}  // namespace spindrift::sim
