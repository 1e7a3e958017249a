// One polling core. It makes no system call itself: ports, time, memory and events all come
// through interfaces, so the daemon and the simulator run the very same loop.
//
// Call poll() until it returns false, and after every control request. Then sleep until
// next_deadline(), a frame, or a doorbell, between fall_asleep() and wake_up().
#pragma once

#include <memory>
#include <vector>

#include "engine/core.hpp"
#include "engine/device.hpp"
#include "engine/session.hpp"

namespace spindrift::engine {

class Engine : Pinned {
 public:
  /// Sessions must be destroyed before their engine.
  Engine(Clock& clock, wire::PacketPool& pool, std::uint64_t seed, const BufferLimits& limits = {})
      : core_(clock, pool, limits, seed) {}

  Device& add_device(DeviceConfig config, Port& port);
  const std::vector<std::unique_ptr<Device>>& devices() const { return devices_; }

  /// One burst. Returns whether it did anything.
  bool poll();
  Instant next_deadline();
  /// Returns false if a doorbell has rung meanwhile.
  bool fall_asleep();
  void wake_up();

  // For sessions.
  Core& core() { return core_; }
  const Core& core() const { return core_; }
  void attach(Session& session) { sessions_.push_back(session); }
  void read_clock() { core_.now = core_.clock.now(); }
  bool settle();
  void publish();

 private:
  bool for_sessions(auto&& step);
  bool for_devices(bool (Device::*step)());

  Core core_;
  std::vector<std::unique_ptr<Device>> devices_;
  IntrusiveList<Session> sessions_;
};

}  // namespace spindrift::engine
