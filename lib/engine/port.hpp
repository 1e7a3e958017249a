#pragma once

#include <cstddef>
#include <span>

#include "base/pinned.hpp"
#include "base/units.hpp"
#include "wire/packet.hpp"

namespace spindrift::engine {

/// One queue pair of an Ethernet port. Both calls return at once, with how many frames they moved.
class Port : public Interface {
 public:
  virtual std::size_t receive(std::span<wire::Packet> frames) = 0;
  /// Takes its own references to the frames that it accepts.
  virtual std::size_t transmit(std::span<const wire::Packet> frames) = 0;
};

class Clock : public Interface {
 public:
  virtual Instant now() = 0;
  /// For completions: a time that applications can compare with their own clock.
  virtual Duration timestamp() { return now().time_since_epoch(); }
};

}  // namespace spindrift::engine
