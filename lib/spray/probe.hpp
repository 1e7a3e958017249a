#pragma once

#include <cstdint>

#include "spray/paths.hpp"

namespace spindrift::spray {

struct Probe {
  enum class Purpose : std::uint8_t {
    opening,  // It is as large as a full packet, whose round trip it measures.
    sizing,   // It is as large, and goes where no opening probe has been answered.
    trial,    // It goes in a run, to a peer that needs runs cut up on the way.
    enquiry,  // It asks what has arrived, and shows whether its path works.
    // These ask for telemetry.
    sample,      // It takes a path of the data, with our claim.
    scout,       // It takes a path that we might move to.
    withdrawal,  // It withdraws our claim.
  };

  PathIndex path = 0;
  Purpose purpose = Purpose::enquiry;

  bool is_full_size() const { return purpose <= Purpose::sizing; }
  bool asks_for_telemetry() const { return purpose >= Purpose::sample; }
};

}  // namespace spindrift::spray
