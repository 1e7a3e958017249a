#include "sim/plan.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace spindrift::sim {
namespace {

using Pattern = Traffic::Pattern;
using Hosts = std::vector<std::uint32_t>;

/// Of sizes spread evenly from one to the other, and then rounded up to whole blocks.
double mean_between(double low, double high, double block) {
  if (block == 1) return (low + high) / 2;
  if (low == high) return std::ceil(low / block) * block;
  const auto area_up_to = [&](double size) {
    const double whole = std::floor(size / block);
    return block * (whole + 1) * (size - whole * block / 2);
  };
  return (area_up_to(high) - area_up_to(low)) / (high - low);
}

double mean_size(const Traffic& traffic) {
  double mean = 0;
  SizeShare before{traffic.sizes.front().size, 0};
  for (const SizeShare& point : traffic.sizes) {
    mean += (point.share - before.share) *
            mean_between(before.size, point.size, static_cast<double>(traffic.block));
    before = point;
  }
  return std::max(mean, 1.0);
}

std::uint32_t draw_size(const Traffic& traffic, Random& random) {
  const std::vector<SizeShare>& sizes = traffic.sizes;
  const double share = random.fraction();
  const auto above = std::ranges::upper_bound(sizes, share, {}, &SizeShare::share);
  double size = above->size;
  if (above != sizes.begin()) {
    const SizeShare below = *std::prev(above);
    size = std::lerp(below.size, above->size, (share - below.share) / (above->share - below.share));
  }
  const auto bytes = static_cast<std::uint64_t>(std::max(size, 1.0));
  return static_cast<std::uint32_t>((bytes + traffic.block - 1) / traffic.block * traffic.block);
}

double flows_each_second(const Scenario& scenario, const Traffic& traffic) {
  return traffic.load * scenario.fabric.rate->bytes_in(1s) / mean_size(traffic);
}

Duration end_of(const Scenario& scenario, const Traffic& traffic) {
  return std::min(traffic.stop.value_or(Duration::max()),
                  scenario.duration.value_or(Duration::max()));
}

/// Sattolo's shuffle, which leaves nobody in place.
Hosts deranged(Hosts hosts, Random& random) {
  for (std::size_t last = hosts.size() - 1; last > 0; --last)
    std::swap(hosts[last], hosts[random.below(last)]);
  return hosts;
}

Hosts receivers_of(const Traffic& traffic, Random& random) {
  if (traffic.pattern == Pattern::permutation) return deranged(traffic.from, random);
  if (traffic.pattern != Pattern::ring_allreduce) return traffic.to;
  Hosts next = traffic.from;
  std::ranges::rotate(next, next.begin() + 1);
  return next;
}

void add_routes(Plan& plan, std::uint32_t index, const Traffic& traffic, Random& random) {
  const Hosts receivers = receivers_of(traffic, random);
  const bool is_to_each =
      traffic.pattern == Pattern::incast || traffic.pattern == Pattern::all_to_all;
  for (std::size_t at = 0; at < traffic.from.size(); ++at) {
    // Each starts with another peer, as a collective library would.
    for (std::size_t step = 0; step < (is_to_each ? receivers.size() : 1); ++step) {
      const Route route{index, traffic.from[at], receivers[(at + step) % receivers.size()]};
      if (route.from != route.to) plan.routes.insert(plan.routes.end(), traffic.connections, route);
    }
  }
}

void add_arrivals(Plan& plan, std::uint32_t index, const Scenario& scenario, Random& random) {
  const Traffic& traffic = scenario.traffic[index];
  const double rate = flows_each_second(scenario, traffic);
  const double span = to_seconds(end_of(scenario, traffic) - traffic.start);
  const auto gap = [&] { return -std::log(1 - random.fraction()) / rate; };
  for (const std::uint32_t from : traffic.from) {
    Hosts peers = traffic.to;
    std::erase(peers, from);
    std::map<std::uint32_t, std::uint32_t> route_to;
    double seconds = gap();
    while (seconds < span && !peers.empty()) {
      const std::uint32_t to = peers[random.below(peers.size())];
      const auto [route, is_new] = route_to.emplace(to, plan.routes.size());
      if (is_new) plan.routes.push_back({index, from, to});
      plan.arrivals.push_back(
          {traffic.start + scaled(1s, seconds), route->second, draw_size(traffic, random)});
      seconds += gap();
    }
  }
}

}  // namespace

Plan::Plan(const Scenario& scenario, Random& random) {
  for (std::uint32_t index = 0; index < scenario.traffic.size(); ++index) {
    if (scenario.traffic[index].pattern == Pattern::poisson) {
      add_arrivals(*this, index, scenario, random);
    } else {
      add_routes(*this, index, scenario.traffic[index], random);
    }
  }
}

Amounts amounts_of(const Scenario& scenario, const Traffic& traffic) {
  const auto senders = static_cast<double>(traffic.from.size());
  const auto receivers = static_cast<double>(traffic.to.size());
  const Duration span = std::max(end_of(scenario, traffic) - traffic.start, Duration{});
  if (traffic.pattern == Pattern::poisson) {
    const double flows = senders * flows_each_second(scenario, traffic) * to_seconds(span);
    return {std::min(flows, senders * receivers), flows};
  }
  const double connections =
      senders * (traffic.pattern == Pattern::all_to_all ? receivers : 1) * traffic.connections;
  const double wanted = connections * static_cast<double>(traffic.messages) *
                        (traffic.pattern == Pattern::ring_allreduce ? 2 * senders : 1);
  // Messages that follow completions are held to a round trip, and to their links.
  const double possible =
      traffic.interval
          ? connections * ratio(span, *traffic.interval)
          : std::min(connections * traffic.depth * ratio(span, scenario.fabric.base_round_trip()),
                     std::min(senders, receivers) * scenario.fabric.rate->bytes_in(span) /
                         static_cast<double>(traffic.size));
  return {connections, std::min(wanted, possible)};
}

}  // namespace spindrift::sim
