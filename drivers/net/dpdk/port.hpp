#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "engine/control_plane.hpp"
#include "engine/device_slice.hpp"
#include "engine/tenancy.hpp"
#include "net/dpdk/mbuf_pool.hpp"
#include "netlink/attachment.hpp"
#include "netlink/pause_frames.hpp"

namespace spindrift::dpdk {

/// A port on a real network, with whatever joins it to the kernel.
class Port : public net::PortPoller {
 public:
  /// Returns a queue for each core that the port can serve, which may be fewer than were asked for.
  virtual std::vector<net::DriverQueue*> driver_queues() = 0;
  /// Returns the largest IP packet that the port can take, whatever its interface's MTU.
  virtual std::uint16_t frame_limit() const = 0;
  virtual std::optional<BitRate> rate() const = 0;
  virtual std::optional<int> numa_node() const { return {}; }
  virtual netlink::PauseReader pause_reader() const = 0;
  /// Names the port's driver, and the adapter's features that are in use.
  virtual std::string description() const = 0;
  /// Returns whether its pool takes memory on demand, up to what BufferLimits::growing() needs.
  virtual bool has_growing_pool() const = 0;
  /// Without the identification, the plain IPv4 packets of other RoCE stacks cannot be checked.
  virtual bool sees_ipv4_identification() const { return true; }

  /// The control thread calls this with what the port is now to serve. Returns what prevents that.
  virtual std::optional<net::Trouble> follow(const netlink::Attachment& /*attachment*/,
                                             engine::ControlPlane& /*control*/) {
    return {};
  }
  /// Returns what has kept follow() from serving that one address, if anything has.
  virtual std::optional<net::Trouble> trouble_with(const wire::IpAddress& /*address*/) const {
    return {};
  }
  /// The kernel cannot see the carrier of some ports. An adapter may be slow to tell it, so the
  /// control thread asks, by check_carrier().
  virtual bool needs_carrier_checks() const { return false; }
  virtual void check_carrier() {}
  /// This is the last call in the child of a fork, which must not keep the port.
  virtual void forsake() noexcept {}
};

std::vector<net::DriverQueue*> pointers_to(auto& ports) {
  std::vector<net::DriverQueue*> each;
  each.reserve(ports.size());
  for (net::DriverQueue& port : ports) each.push_back(&port);
  return each;
}

constexpr engine::BufferLimits buffer_limits(bool pools_grow) {
  return pools_grow ? engine::BufferLimits::growing() : engine::BufferLimits{};
}

/// Returns for how many tenants a pool has room, if the port starts with so many. More may come,
/// and a higher limit costs nothing where the pool grows on demand.
constexpr std::size_t room_for_tenants(bool pool_grows, std::size_t at_start = 0) {
  return pool_grows ? engine::Tenancy::max_on_a_port : std::max<std::size_t>(at_start, 1);
}

/// Returns enough buffers that a port's cores and its queues never starve each other.
inline std::size_t buffers_for(const engine::BufferLimits& limits, std::size_t cores,
                               std::size_t queues, std::size_t held_by_a_queue,
                               std::size_t tenants = 0) {
  constexpr std::size_t cached = 768;  // The pool caches so many for each thread.
  // A tenant has one budget for retained packets, one for early packets, and as much again for
  // frames that wait for next hops. Whatever else a slice holds, it soon gives up.
  const std::size_t for_tenants = tenants * 3 * engine::Tenancy::usual_buffers;
  return cores * (for_tenants + limits.retained.buffers() + limits.early.buffers() +
                  engine::DeviceSlice::max_frames + cached) +
         queues * held_by_a_queue;
}

}  // namespace spindrift::dpdk
