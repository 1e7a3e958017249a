// A path probe measures the paths to a peer, with no channel. A probe for a channel that the peer
// does not have is answered with a reset, which repeats its epoch. So each probe has an epoch of
// its own.
#pragma once

#include <vector>

#include "spray/context.hpp"

namespace spindrift::spray {

class PathProbe : public ListHook<PathProbe> {
 public:
  static constexpr std::size_t max_probes = 4096;

  PathProbe(Context& context, const wire::AddressPair& ends, std::uint8_t traffic_class);

  /// Sends an IP packet of up to `size` bytes, and returns its source port.
  std::uint16_t send(std::uint16_t path, std::size_t size, Instant now);
  void on_reset(const wire::AddressPair& ends, wire::Epoch epoch, Instant now);

  const wire::IpAddress& peer() const { return ends_.peer; }
  std::size_t count() const { return probes_.size(); }
  /// Returns the round trip of the probe with this index, or zero while it has no answer.
  Duration round_trip(std::size_t index) const {
    return index < probes_.size() ? probes_[index].round_trip : Duration{};
  }

 private:
  struct Sent {
    Instant at;
    Duration round_trip{};
  };

  Context& context_;
  wire::AddressPair ends_;
  net::Encapsulation route_;
  std::uint32_t first_epoch_;
  std::vector<Sent> probes_;
};

}  // namespace spindrift::spray
