#include "fabric/fabric.hpp"

#include <algorithm>

#include "base/allocation.hpp"

namespace spindrift::fabric {
namespace {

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
  if (conditions_.rate) {
    Edge& edge = *this;
    switches_.emplace(Switches::Surroundings{conditions_, edge, pool_, random_, counters_, start});
  }
}

HostId Fabric::add_host(const wire::IpAddress& address) {
  const HostId host{static_cast<std::uint32_t>(arrivals_.size())};
  arrivals_.emplace_back();
  add_address(host, address);
  if (switches_) switches_->add_host();
  return host;
}

Instant Fabric::accepts_at(HostId host) const {
  if (frames_held() >= conditions_.capacity) return never;
  return switches_ ? switches_->accepts_at(host) : Instant{};
}

bool Fabric::has_failed(std::uint32_t path, Instant now) const {
  return std::ranges::any_of(conditions_.failures, [&](const PathFailure& failure) {
    return failure.path == path && now - start_ >= failure.from && now - start_ < failure.until;
  });
}

void Fabric::pass_on(auto&& step) {
  if (!try_allocating(counters_.allocation_failures, step)) ++counters_.overflowed;
}

void Fabric::send(HostId host, wire::Packet frame, Instant now) {
  ++counters_.frames;
  if (switches_) return switches_->send(host, std::move(frame), now);
  on_sent(host, std::move(frame), now, now + conditions_.delay);
}

void Fabric::on_sent(HostId from, wire::Packet frame, Instant now, Instant due) {
  const auto flow = wire::flow_of(frame.bytes());
  if (!flow) {
    ++counters_.unroutable;
    return;
  }
  const std::uint32_t hash = hash_of(*flow);
  const auto path = static_cast<std::uint32_t>(std::uint64_t{hash} * conditions_.paths >> 32);
  if (flow->ends.peer.is_multicast()) {
    for (std::uint32_t other = 0; other < arrivals_.size(); ++other) {
      if (HostId{other} != from) forward(frame, {from, HostId{other}, hash, path, now, due});
    }
  } else if (const auto route = routes_.find(flow->ends.peer.words()); route != routes_.end()) {
    forward(std::move(frame), {from, route->second, hash, path, now, due});
  } else {
    ++counters_.unroutable;
  }
}

void Fabric::forward(wire::Packet frame, const Crossing& crossing) {
  ++counters_.frames_by_path[crossing.path];
  if (has_failed(crossing.path, crossing.now)) {
    ++counters_.lost_on_failed_path;
  } else if (random_.chance(conditions_.loss)) {
    ++counters_.lost;
  } else {
    if (random_.chance(conditions_.duplication)) {
      ++counters_.duplicated;
      pass_on([&] { cross(frame, crossing); });
    }
    pass_on([&] { cross(std::move(frame), crossing); });
  }
}

void Fabric::cross(wire::Packet frame, const Crossing& crossing) {
  if (random_.chance(conditions_.corruption)) {
    frame = pool_.copy_of(frame.bytes());  // the sender may still hold the original
    if (!frame) return;
    frame.data()[random_.below(frame.size())] ^= static_cast<std::uint8_t>(1U << random_.below(8));
    ++counters_.corrupted;
  }
  Instant due = crossing.due;
  if (conditions_.jitter > Duration{}) {
    Instant& clear =
        path_clear_[index(crossing.from) << 40 | index(crossing.to) << 16 | crossing.path];
    due = clear = std::max(due + random_.up_to(conditions_.jitter), clear);
  }
  if (switches_) {
    switches_->enter(crossing.from, crossing.to, crossing.flow_hash, std::move(frame), due);
  } else if (due <= crossing.now && delayed_.empty()) {
    deliver(crossing.to, std::move(frame));
  } else {
    delayed_.add(due, {crossing.to, std::move(frame)});
  }
}

void Fabric::advance(Instant now) {
  if (switches_) return switches_->advance(now);
  while (delayed_.next() <= now) {
    Delayed due = delayed_.take();
    pass_on([&] { deliver(due.to, std::move(due.frame)); });
  }
}

void Fabric::deliver(HostId to, wire::Packet frame) {
  arrivals_[index(to)].push_back(std::move(frame));
  ++arrived_;
}

void Fabric::on_arrival(HostId at, wire::Packet frame) {
  pass_on([&] { deliver(at, std::move(frame)); });
  watcher_(at);
}

wire::Packet Fabric::take_arrival(HostId host) {
  --arrived_;
  return arrivals_[index(host)].pop_front();
}

}  // namespace spindrift::fabric
