#pragma once

#include <cstdint>
#include <map>

#include "wire/telemetry.hpp"

namespace spindrift::fabric {

/// The claims that probes have left on one link.
class Claims {
 public:
  /// `sender` tells apart claims with the same id. One that is not renewed lapses.
  void note(std::uint32_t sender, const wire::Claim& claim, Instant now, Duration lifetime);
  BitRate guarantees() const { return BitRate{guarantees_}; }
  Bytes windows() const { return windows_; }

 private:
  struct Entry {
    wire::Claim claim;
    Instant lapses;
  };
  using Table = std::map<std::uint64_t, Entry>;

  Table::iterator remove(Table::iterator entry);

  Table entries_;
  double guarantees_ = 0;  // whole kilobits, so it is exact
  Bytes windows_ = 0;
  Instant next_sweep_{};
};

}  // namespace spindrift::fabric
