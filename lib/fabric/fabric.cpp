#include "fabric/fabric.hpp"

#include <algorithm>

namespace spindrift::fabric {
namespace {

/// A link takes frames this far ahead, as a NIC's own queue does, so that it does not fall idle
/// while its host sleeps.
constexpr Duration uplink_lead = 200us;

// The downlink's queue, in units of the bandwidth-delay product.
constexpr double mark_from = 0.2;
constexpr double mark_all_from = 0.8;
constexpr double queue_limit = 5;
constexpr Duration least_round_trip = 100us;
constexpr Bytes least_bdp = Bytes{8} * 4096;

Duration time_on_link(const wire::Packet& frame, BitRate rate) {
  return rate.time_for(static_cast<Bytes>(frame.size() + wire::ethernet_framing));
}

std::uint32_t hash_of(const wire::FlowKey& flow) {
  std::uint64_t hash = flow.source_port;
  for (const wire::IpAddress* address : {&flow.ends.local.ip, &flow.ends.peer}) {
    const auto [high, low] = address->words();
    hash = (hash + high) * 0x9e3779b97f4a7c15 + low;
  }
  return static_cast<std::uint32_t>(mix_bits(hash));
}

}  // namespace

Fabric::Fabric(Conditions conditions, wire::PacketPool& pool, std::uint64_t seed, Instant start)
    : conditions_(std::move(conditions)), pool_(pool), random_(seed), start_(start) {
  counters_.frames_by_path.resize(conditions_.paths);
}

HostId Fabric::add_host(const wire::IpAddress& address) {
  const HostId host{static_cast<std::uint32_t>(hosts_.size())};
  hosts_.emplace_back().path_clear.resize(conditions_.paths);
  routes_.emplace(address.words(), host);
  return host;
}

Instant Fabric::accepts_at(HostId host) const {
  if (in_transit_.size() + arrived_ >= capacity) return never;
  return hosts_[index(host)].uplink_free - uplink_lead;
}

bool Fabric::has_failed(std::uint32_t path, Instant now) const {
  return std::ranges::any_of(conditions_.failures, [&](const PathFailure& failure) {
    return failure.path == path && now - start_ >= failure.from && now - start_ < failure.until;
  });
}

void Fabric::send(HostId host, wire::Packet frame, Instant now) {
  ++counters_.frames;
  Instant entry = now;
  if (conditions_.rate) {
    Instant& uplink_free = hosts_[index(host)].uplink_free;
    entry = uplink_free = std::max(uplink_free, now) + time_on_link(frame, *conditions_.rate);
  }
  const auto flow = wire::flow_of(frame.bytes());
  if (!flow) {
    ++counters_.unroutable;
    return;
  }
  const auto path =
      static_cast<std::uint32_t>(std::uint64_t{hash_of(*flow)} * conditions_.paths >> 32);
  if (flow->ends.peer.is_multicast()) {
    for (std::uint32_t other = 0; other < hosts_.size(); ++other) {
      if (HostId{other} != host) forward(frame, path, HostId{other}, entry, now);
    }
  } else if (const auto route = routes_.find(flow->ends.peer.words()); route != routes_.end()) {
    forward(std::move(frame), path, route->second, entry, now);
  } else {
    ++counters_.unroutable;
  }
}

void Fabric::forward(wire::Packet frame, std::uint32_t path, HostId to, Instant entry,
                     Instant now) {
  ++counters_.frames_by_path[path];
  if (has_failed(path, now)) {
    ++counters_.lost_on_failed_path;
  } else if (random_.chance(conditions_.loss)) {
    ++counters_.lost;
  } else {
    if (random_.chance(conditions_.duplication)) {
      ++counters_.duplicated;
      cross(frame, to, path, entry, now);
    }
    cross(std::move(frame), to, path, entry, now);
  }
}

void Fabric::cross(wire::Packet frame, HostId to, std::uint32_t path, Instant entry, Instant now) {
  if (random_.chance(conditions_.corruption)) {
    frame = pool_.copy_of(frame.bytes());  // the sender may still hold the original
    if (!frame) return;
    frame.data()[random_.below(frame.size())] ^= static_cast<std::uint8_t>(1U << random_.below(8));
    ++counters_.corrupted;
  }
  Host& host = hosts_[index(to)];
  Instant due = entry + conditions_.delay;
  if (conditions_.jitter > Duration{}) due += random_.up_to(conditions_.jitter);
  due = host.path_clear[path] = std::max(due, host.path_clear[path]);
  if (due <= now && in_transit_.empty()) {
    host.arrived.push_back(std::move(frame));
    ++arrived_;
  } else {
    schedule(due, std::move(frame), to, false);
  }
}

void Fabric::schedule(Instant due, wire::Packet frame, HostId to, bool has_queued) {
  in_transit_.push_back({due, next_order_++, std::move(frame), to, has_queued});
  std::ranges::push_heap(in_transit_, std::less{});
}

void Fabric::advance(Instant now) {
  while (next_deadline() <= now) {
    std::ranges::pop_heap(in_transit_, std::less{});
    Transit transit = std::move(in_transit_.back());
    in_transit_.pop_back();
    if (conditions_.rate && !transit.has_queued) {
      enqueue(std::move(transit), *conditions_.rate);
    } else {
      hosts_[index(transit.to)].arrived.push_back(std::move(transit.frame));
      ++arrived_;
    }
  }
}

void Fabric::enqueue(Transit transit, BitRate rate) {
  Instant& downlink_free = hosts_[index(transit.to)].downlink_free;
  const Duration round_trip =
      std::max({2 * conditions_.delay, least_round_trip, rate.time_for(least_bdp)});
  const double depth = to_seconds(downlink_free - transit.due) / to_seconds(round_trip);
  if (depth > queue_limit) {
    ++counters_.overflowed;
    return;
  }
  if (random_.chance((depth - mark_from) / (mark_all_from - mark_from))) {
    const auto parsed = wire::parse_frame(transit.frame.bytes());
    if (parsed && (parsed->envelope.traffic_class & wire::ecn_mask) != 0) {
      transit.frame = pool_.copy_of(transit.frame.bytes());
      if (!transit.frame) return;
      wire::mark_congestion(transit.frame.data());
      ++counters_.marked;
    }
  }
  downlink_free = std::max(downlink_free, transit.due) + time_on_link(transit.frame, rate);
  schedule(downlink_free, std::move(transit.frame), transit.to, true);
}

wire::Packet Fabric::take_arrival(HostId host) {
  --arrived_;
  return hosts_[index(host)].arrived.pop_front();
}

}  // namespace spindrift::fabric
