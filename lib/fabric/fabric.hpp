// A model of an Ethernet fabric, for the lab and the simulator alike.
//
//   host ── uplink ──┬── path 0 ──┬── queue ── downlink ── host
//                    ├── path 1 ──┤
//                    └──  ...   ──┘
//
// A hash of the five-tuple picks the path. Each path is first in, first out, so jitter reorders
// frames only across paths. Multicast goes to every other host. The model reads no clock, and its
// chances come from one seed.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/random.hpp"
#include "base/ring_deque.hpp"
#include "base/units.hpp"
#include "wire/frame.hpp"

namespace spindrift::fabric {

/// The path silently drops everything for a time, counted from the fabric's start.
struct PathFailure {
  std::uint32_t path = 0;
  Duration from{};
  Duration until = Duration::max();
};

struct Conditions {
  std::uint32_t paths = 16;
  std::optional<BitRate> rate{};  // of each host's link
  Duration delay{};               // one way
  Duration jitter{};              // each frame is delayed by up to this much more
  double loss = 0;
  double duplication = 0;
  double corruption = 0;
  std::vector<PathFailure> failures{};
};

struct Counters {
  std::uint64_t frames = 0;
  std::uint64_t unroutable = 0;
  std::uint64_t lost = 0;
  std::uint64_t lost_on_failed_path = 0;
  std::uint64_t overflowed = 0;
  std::uint64_t marked = 0;
  std::uint64_t duplicated = 0;
  std::uint64_t corrupted = 0;
  std::vector<std::uint64_t> frames_by_path;

  void for_each(auto&& visit) const {
    visit("frames", frames);
    visit("unroutable", unroutable);
    visit("lost", lost);
    visit("lost_on_failed_path", lost_on_failed_path);
    visit("overflowed", overflowed);
    visit("marked", marked);
    visit("duplicated", duplicated);
    visit("corrupted", corrupted);
    visit("frames_by_path", frames_by_path);
  }
};

enum class HostId : std::uint32_t {};

class Fabric : Pinned {
 public:
  /// The most frames that it holds. Past this it makes hosts wait, and loses nothing.
  static constexpr std::size_t capacity = 4096;

  Fabric(Conditions conditions, wire::PacketPool& pool, std::uint64_t seed, Instant start);

  HostId add_host(const wire::IpAddress& address);
  bool has_host(const wire::IpAddress& address) const { return routes_.contains(address.words()); }
  const Counters& counters() const { return counters_; }
  /// Changes the chance of loss from now on; 1 is a partition.
  void set_loss(double loss) { conditions_.loss = loss; }

  /// When the host's link will take another frame. `never` until frames have been taken out.
  Instant accepts_at(HostId host) const;
  void send(HostId host, wire::Packet frame, Instant now);

  /// Moves frames along. Call it again at next_deadline().
  void advance(Instant now);
  Instant next_deadline() const { return in_transit_.empty() ? never : in_transit_.front().due; }
  bool has_arrival(HostId host) const { return !hosts_[index(host)].arrived.empty(); }
  const wire::Packet& next_arrival(HostId host) const {
    return hosts_[index(host)].arrived.front();
  }
  wire::Packet take_arrival(HostId host);
  /// Counts an arrival that could go no further.
  void note_overflow() { ++counters_.overflowed; }
  bool is_empty() const { return in_transit_.empty() && arrived_ == 0; }

 private:
  struct Host {
    Instant uplink_free{};
    Instant downlink_free{};
    std::vector<Instant> path_clear;  // when each path's latest frame to this host gets here
    RingDeque<wire::Packet> arrived;
  };
  struct Transit {
    Instant due;
    std::uint64_t order;  // keeps frames that are due together in line
    wire::Packet frame;
    HostId to;
    bool has_queued;  // at the downlink

    bool operator<(const Transit& other) const {
      return std::tie(due, order) > std::tie(other.due, other.order);
    }
  };

  static std::size_t index(HostId host) { return static_cast<std::size_t>(host); }
  bool has_failed(std::uint32_t path, Instant now) const;
  void forward(wire::Packet frame, std::uint32_t path, HostId to, Instant entry, Instant now);
  void cross(wire::Packet frame, HostId to, std::uint32_t path, Instant entry, Instant now);
  void schedule(Instant due, wire::Packet frame, HostId to, bool has_queued);
  void enqueue(Transit transit, BitRate rate);

  Conditions conditions_;
  wire::PacketPool& pool_;
  Random random_;
  Instant start_;
  Counters counters_;
  std::vector<Host> hosts_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, HostId> routes_;  // by an address's words
  std::vector<Transit> in_transit_;                                   // a heap, soonest first
  std::uint64_t next_order_ = 0;
  std::size_t arrived_ = 0;
};

}  // namespace spindrift::fabric
