#pragma once

#include "base/sequence.hpp"

namespace spindrift::spray {

/// This is a packet's number in its channel. A resent packet keeps it.
using Sequence = Ordinal<struct SequenceTag>;
/// This gives the order in which packets left. Each takes a new one, also when it is resent.
using Transmission = Ordinal<struct TransmissionTag>;

}  // namespace spindrift::spray
