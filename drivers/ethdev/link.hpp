#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/device_slice.hpp"
#include "engine/tenancy.hpp"
#include "ethdev/mbuf_pool.hpp"
#include "kernel/pause_frames.hpp"

namespace spindrift::ethdev {

/// A way onto a real network: a port, and whatever joins it to the kernel.
class Link : public engine::Wiring {
 public:
  /// One for each core that it can serve, which may be fewer than were asked for.
  virtual std::vector<engine::Port*> ports() = 0;
  /// The largest IP packet that it can take, whatever its interface's MTU.
  virtual std::uint16_t frame_limit() const = 0;
  virtual std::optional<BitRate> rate() const = 0;
  virtual std::optional<int> numa_node() const { return {}; }
  virtual kernel::PauseReader pause_reader() const = 0;
  /// Its driver, and what of the adapter is in use.
  virtual std::string description() const = 0;
};

/// Enough that its cores and its queues never starve each other.
inline std::size_t buffers_for(std::size_t cores, std::size_t queues, std::size_t held_by_a_queue,
                               std::size_t tenants = 0) {
  constexpr std::size_t cached = 768;  // by the pool, for each thread
  const engine::BufferLimits limits;
  // The third part waits for next hops. What else a slice holds, it soon gives up.
  const std::size_t for_tenants = tenants * 3 * engine::Tenancy::buffers.buffers();
  return cores * (for_tenants + limits.retained.buffers() + limits.early.buffers() +
                  engine::DeviceSlice::most_frames + cached) +
         queues * held_by_a_queue;
}

}  // namespace spindrift::ethdev
