#pragma once

#include "base/sequence.hpp"

namespace spindrift::spray {

/// A packet's number in its channel. A resent packet keeps it.
using Sequence = Ordinal<struct SequenceTag>;
/// The order in which frames left. Resent packets and probes each take a new one.
using Transmission = Ordinal<struct TransmissionTag>;

}  // namespace spindrift::spray
