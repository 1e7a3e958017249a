// What the channels of one device are given, and share.
#pragma once

#include <cstdint>

#include "base/random.hpp"
#include "base/timer.hpp"
#include "congestion/controller.hpp"
#include "congestion/turns.hpp"
#include "spray/budget.hpp"
#include "spray/counters.hpp"
#include "wire/address.hpp"
#include "wire/frame.hpp"
#include "wire/segment.hpp"

namespace spindrift::spray {

class Channel;

class Host : public Interface {
 public:
  /// The headers of frames to a peer.
  virtual wire::Envelope route_to(const wire::IpAddress& peer, std::uint8_t traffic_class) = 0;
  virtual void transmit(wire::Packet frame) = 0;
  /// An RC packet, once and in its flow's order. It lies in `frame`.
  virtual void deliver(Channel& channel, const wire::Segment& segment, wire::Qpn source,
                       const wire::Packet& frame) = 0;
};

/// Shared by all devices of a core.
struct Resources {
  wire::PacketPool& pool;
  TimerQueue& timers;
  Random& random;
  Budget retained;  // sent and not yet acknowledged
  Budget early;     // arrived before their turn
};

struct Settings {
  std::uint16_t frame_limit = 0;  // the largest IP packet
  congestion::Link link{};
  congestion::Factory create_controller = congestion::algorithms().front().create;
};

struct Context {
  Settings settings;
  Resources& resources;
  Host& host;
  Counters counters{};
  IntrusiveList<Channel, Channel> touched{};  // during this burst
};

}  // namespace spindrift::spray
