#pragma once

#include <compare>
#include <cstdint>

#include "wire/address.hpp"
#include "wire/steering.hpp"

namespace spindrift::net {

/// This tells one core's channels apart, and under a key its associations too.
struct ChannelKey {
  wire::AddressPair ends;
  std::uint8_t traffic_class = 0;  // It lacks the ECN bits.
  wire::CoreIndex remote_core = 0;

  bool operator==(const ChannelKey&) const = default;
  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison that the compiler writes
  std::strong_ordering operator<=>(const ChannelKey&) const = default;
};

}  // namespace spindrift::net
