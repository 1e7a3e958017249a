#pragma once

#include <cstdint>

#include "spray/paths.hpp"

namespace spindrift::spray {

struct Probe {
  enum class Purpose : std::uint8_t {
    opening,  // as large as a full packet, whose round trip it measures
    sizing,   // as large, where no opening probe has been answered
    trial,    // in a run, for a peer that needs it cut up on the way
    enquiry,  // what has arrived, and does this path work?
    // These ask for telemetry.
    survey,      // on a path of the data, with our claim
    scout,       // on a path that we might move to
    withdrawal,  // of our claim
  };

  PathIndex path = 0;
  Purpose purpose = Purpose::enquiry;

  bool is_full_size() const { return purpose <= Purpose::sizing; }
  bool asks_for_telemetry() const { return purpose >= Purpose::survey; }
};

}  // namespace spindrift::spray
