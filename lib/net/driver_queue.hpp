#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/non_movable.hpp"
#include "base/units.hpp"
#include "wire/steering.hpp"

namespace spindrift::net {

/// This is how a port's driver takes and gives one core's frames. Both calls return at once, with
/// how many frames they moved.
class DriverQueue : public Interface {
 public:
  /// All cores have the same pool.
  virtual wire::PacketPool& pool() = 0;
  virtual wire::Checksum checksum() const { return wire::Checksum::computed; }

  /// Returns whether the port hands runs to a kernel, which cuts them up and finds their next hop.
  /// Its frames' MAC addresses and IPv4 checksums then mean nothing.
  virtual bool takes_runs() const { return false; }
  /// Returns the UDP source port that a frame which asks for `wanted` will really leave from. The
  /// low four bits are kept if `names_core`.
  virtual std::uint16_t source_port_for(std::uint16_t wanted, bool /*is_v4*/, bool /*names_core*/) {
    return wanted;
  }
  /// The engine has dropped a plain IPv4 packet for its ICRC, which may only mean that this port
  /// cannot see the identification that the ICRC covers.
  virtual void on_unverifiable(const wire::IpAddress& /*source*/) {}

  /// A message has been posted to an idle core. A port whose poll is a system call may let the
  /// message go first, provided that its core cannot sleep through what has arrived.
  virtual void put_off_polling() {}

  virtual std::size_t receive(std::span<wire::Packet> frames) = 0;
  /// Takes its own references to the frames that it accepts.
  virtual std::size_t transmit(std::span<const wire::Packet> frames) = 0;
};

/// What lies behind ports, and needs a core's attention between its bursts.
class PortPoller : public Interface {
 public:
  /// Returns the descriptors that become readable when there is work for the core.
  virtual std::vector<int> descriptors(wire::CoreIndex /*core*/) const { return {}; }
  /// Returns whether the descriptors stay readable for exactly as long as there is work.
  virtual bool is_level_triggered() const { return false; }
  /// Returns whether it did anything.
  virtual bool pump(wire::CoreIndex /*core*/, Instant /*now*/) { return false; }
  /// The core calls this when it has nothing to do. Returns when it must look again.
  virtual Instant before_sleep(wire::CoreIndex core, Instant now) = 0;
};

/// Sees each frame that one core sends or receives for a device.
class FrameTap : public Interface {
 public:
  /// The frames that follow get this moment as their time.
  virtual void note_time() = 0;
  virtual void on_frame(wire::ByteView frame) = 0;
};

class Clock : public Interface {
 public:
  virtual Instant now() = 0;
  /// Returns a time that other cores, and applications, can compare with their own.
  virtual Duration timestamp() { return now().time_since_epoch(); }
};

}  // namespace spindrift::net
