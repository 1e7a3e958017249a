// Choosing a path, which is a UDP source port, for each packet.
//
// Ports that came back clean and fast are used again, as in REPS. The others are walked in order,
// and one that was marked, slow or lossy sits out some turns. One that keeps losing is retired
// until a probe gets through on it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/random.hpp"
#include "base/ring_deque.hpp"
#include "base/units.hpp"
#include "wire/steering.hpp"

namespace spindrift::spray {

using PathIndex = std::uint8_t;
inline constexpr std::size_t path_count = 64;

class Paths {
 public:
  Paths(Random& random, wire::CoreIndex remote_core);

  std::uint16_t port(PathIndex path) const {
    return static_cast<std::uint16_t>(first_port_ + path * wire::most_cores);
  }

  PathIndex for_data();
  /// One that has just delivered, and if possible not the one that lost the packet.
  PathIndex for_resend(PathIndex lost_on);
  PathIndex for_control();
  /// A retired path whose turn it is to be probed.
  std::optional<PathIndex> for_revival(Instant now, Duration round_trip);

  void on_delivered(PathIndex path, bool clean);
  /// Returns whether this retired the path.
  bool on_lost(PathIndex path, Instant now, Duration round_trip);
  void on_probe_answered(PathIndex path);

  std::size_t used() const;
  std::size_t retired() const { return retired_; }

 private:
  struct Path {
    Instant probe_at = never;  // set while it is retired
    std::uint8_t losses_in_a_row = 0;
    std::uint8_t turns_to_skip = 0;
    std::uint8_t failed_probes = 0;
    bool used = false;

    bool is_retired() const { return probe_at != never; }
  };

  std::optional<PathIndex> recycle();
  PathIndex explore();

  std::array<Path, path_count> paths_{};
  RingDeque<PathIndex> clean_;
  Instant next_revival_ = never;
  std::size_t retired_ = 0;
  std::uint16_t first_port_;
  std::uint8_t picks_ = 0;
  PathIndex explored_ = 0;
  PathIndex control_ = 0;
  PathIndex last_delivered_ = 0;
};

}  // namespace spindrift::spray
