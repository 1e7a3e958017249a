#pragma once

#include <cstdint>

#include "base/intrusive_list.hpp"
#include "base/random.hpp"
#include "base/timer.hpp"
#include "cm/manager.hpp"
#include "engine/port.hpp"
#include "spray/context.hpp"
#include "transport/copy_line.hpp"
#include "transport/work_request.hpp"
#include "wire/packet.hpp"

namespace spindrift::engine {

class CompletionQueue;
class QueuePair;

/// How many packet buffers the channels may hold.
struct BufferLimits {
  spray::Budget retained{.limit = 4096, .limit_per_channel = 2048};
  spray::Budget early{.limit = 4096, .limit_per_channel = 2048};
};

/// What everything on one polling core shares.
struct Core {
  Core(Clock& time, wire::PacketPool& pool, const BufferLimits& limits, std::uint64_t seed)
      : clock(time), random(seed), spray{pool, timers, random, limits.retained, limits.early} {}

  Clock& clock;
  Instant now{};
  Random random;
  TimerQueue timers;
  spray::Resources spray;
  transport::WorkRequestPool requests;
  /// An XRC receiver stores into many applications, and its answers wait for them all.
  transport::CopyLine xrc_copies;
  cm::Manager cm{{now, timers, random}};

  // Work is noted here as it arises, and done once for the whole burst.
  IntrusiveList<QueuePair, QueuePair> unsettled;
  IntrusiveList<CompletionQueue> unpublished;
};

}  // namespace spindrift::engine
