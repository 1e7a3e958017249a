// A model of an Ethernet fabric, for the lab and the simulator alike.
//
//   host ── uplink ──┬── path 0 ──┬── switches ── host
//                    ├── path 1 ──┤
//                    └──  ...   ──┘
//
// The paths are where frames are lost, doubled, damaged and delayed by chance. A hash of the
// five-tuple picks one. Each is first in, first out, so jitter reorders frames only across paths.
// Without a rate there are no queues, and so no switches. Multicast goes to every other host. The
// model reads no clock, and its chances come from one seed.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "fabric/switches.hpp"

namespace spindrift::fabric {

class Fabric final : Switches::Edge {
 public:
  Fabric(Conditions conditions, wire::PacketPool& pool, std::uint64_t seed, Instant start);

  HostId add_host(const wire::IpAddress& address);
  /// A further one, such as a tenant's.
  void add_address(HostId host, const wire::IpAddress& address) {
    routes_.emplace(address.words(), host);
  }
  bool has_host(const wire::IpAddress& address) const { return routes_.contains(address.words()); }
  const Counters& counters() const { return counters_; }
  const std::optional<Switches>& switches() const { return switches_; }
  /// Changes the chance of loss from now on; 1 is a partition.
  void set_loss(double loss) { conditions_.loss = loss; }
  /// With a rate, it hears of each host that gets a frame, or whose pause ends.
  void set_watcher(std::function<void(HostId)> watcher) { watcher_ = std::move(watcher); }
  /// It hears of each pause frame that reaches a host.
  void set_pause_watcher(std::function<void(HostId)> watcher) {
    pause_watcher_ = std::move(watcher);
  }

  /// When the host's link will take another frame. `never` while it is paused, or until frames
  /// have been taken out.
  Instant accepts_at(HostId host) const;
  void send(HostId host, wire::Packet frame, Instant now);

  /// Moves frames along. Call it again at next_deadline().
  void advance(Instant now);
  Instant next_deadline() const { return switches_ ? switches_->next_deadline() : delayed_.next(); }
  bool has_arrival(HostId host) const { return !arrivals_[index(host)].empty(); }
  const wire::Packet& next_arrival(HostId host) const { return arrivals_[index(host)].front(); }
  wire::Packet take_arrival(HostId host);
  /// Counts an arrival that could go no further.
  void note_overflow() { ++counters_.overflowed; }
  bool is_empty() const { return frames_held() == 0; }

 private:
  struct Delayed {
    HostId to;
    wire::Packet frame;
  };
  struct Crossing {
    HostId from;
    HostId to;
    std::uint32_t flow_hash;
    std::uint32_t path;
    Instant now;
    Instant due;
  };

  static std::size_t index(HostId host) { return static_cast<std::size_t>(host); }
  std::size_t frames_held() const {
    return (switches_ ? switches_->frames_held() : delayed_.size()) + arrived_;
  }
  bool has_failed(std::uint32_t path, Instant now) const;
  void on_sent(HostId from, wire::Packet frame, Instant now, Instant due) override;
  void forward(wire::Packet frame, const Crossing& crossing);
  void cross(wire::Packet frame, const Crossing& crossing);
  void deliver(HostId to, wire::Packet frame);
  /// Runs a step that passes a frame on. Without memory the frame is dropped.
  void pass_on(auto&& step);
  void on_arrival(HostId at, wire::Packet frame) override;
  void on_paused(HostId host) override { pause_watcher_(host); }
  void on_resumed(HostId host) override { watcher_(host); }

  Conditions conditions_;
  wire::PacketPool& pool_;
  Random random_;
  Instant start_;
  Counters counters_;
  std::vector<RingDeque<wire::Packet>> arrivals_;  // by host
  /// By sender, receiver and path: when the latest frame gets through.
  std::unordered_map<std::uint64_t, Instant> path_clear_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, HostId> routes_;  // by an address's words
  Agenda<Delayed> delayed_;
  std::optional<Switches> switches_;
  std::size_t arrived_ = 0;
  std::function<void(HostId)> watcher_ = [](HostId /*unwatched*/) {};
  std::function<void(HostId)> pause_watcher_ = watcher_;
};

}  // namespace spindrift::fabric
