#pragma once

#include "base/intrusive_list.hpp"
#include "sched/tx_scheduler.hpp"
#include "spray/sequence.hpp"

namespace spindrift::spray {

/// A flow is a stream of packets in a channel, such as one queue pair's requests, or its responses.
class Flow : public sched::Source, public ListHook<Flow> {
 public:
  /// The channel has opened or closed, or both. If it `was_open`, what it held is gone.
  virtual void on_channel_change(bool was_open) = 0;

 private:
  friend class Channel;
  friend class Connection;

  static constexpr Sequence none{~std::uint64_t{0}};

  Sequence latest_ = none;
};

}  // namespace spindrift::spray
