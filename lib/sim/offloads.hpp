// What Linux's UDP segmentation and receive offloads do to frames.
#pragma once

#include <vector>

#include "base/random.hpp"
#include "base/ring_deque.hpp"
#include "wire/packet.hpp"

namespace spindrift::sim {

/// A run's packets as frames, numbered in their IPv4 identification. One that finds no buffer is
/// lost.
std::vector<wire::Packet> cut_up(const wire::Packet& run, wire::PacketPool& pool);

/// Takes the first frame, and merges some of those into it that follow with the same addresses,
/// ports, traffic class and size.
wire::Packet merge_arrivals(RingDeque<wire::Packet>& arrived, wire::PacketPool& pool,
                            Random& random);

}  // namespace spindrift::sim
