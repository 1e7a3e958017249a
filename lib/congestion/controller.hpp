// Congestion control: feedback goes in, a window and a pacing rate come out.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/pinned.hpp"
#include "base/units.hpp"

namespace spindrift::congestion {

/// What is known about a route before anything has been measured.
struct Link {
  BitRate rate = BitRate::gigabits(100);
  Bytes packet_size = 4096;
  /// Round trips shorter than this are not planned for: a software host handles packets in
  /// bursts, and the window has to cover those as well as the wire.
  Duration least_round_trip = 100us;
};

struct Acknowledgement {
  Instant now;
  Bytes bytes = 0;         // newly acknowledged
  Bytes marked_bytes = 0;  // those of them that met congestion
  Bytes in_flight = 0;     // afterwards
  Duration round_trip{};   // the latest sample, less the receiver's delay
  bool window_limited = true;
};

class Controller : public Interface {
 public:
  virtual void on_acknowledgement(const Acknowledgement& ack) = 0;
  virtual void on_loss(Bytes size, Instant now) = 0;
  /// Neither data nor a probe was answered.
  virtual void on_timeout(Instant now) = 0;
  /// A CNP, which is how a plain peer reports marks.
  virtual void on_congestion_notice(Instant now) = 0;
  virtual void on_sent(Bytes /*size*/) {}
  /// Comes before each use of the window and the rate, and stands in for timers.
  virtual void on_time(Instant /*now*/) {}

  /// A packet may start while fewer bytes than this are in flight. A window under one packet
  /// therefore allows one at a time, and the pacing rate spaces them.
  virtual Bytes window() const = 0;
  virtual std::optional<BitRate> pacing_rate() const = 0;
};

using Factory = std::unique_ptr<Controller> (*)(const Link&);

struct Algorithm {
  std::string_view name;
  Factory create;
};

const std::vector<Algorithm>& algorithms();
Factory default_for_channels();
Factory default_for_plain_peers();

}  // namespace spindrift::congestion
