#pragma once

#include <atomic>
#include <deque>

#include "abi/entries.hpp"
#include "base/handle_table.hpp"
#include "base/intrusive_list.hpp"
#include "engine/device.hpp"
#include "engine/events.hpp"

namespace spindrift::engine {

class CompletionQueue;

/// One core's part of a completion queue.
class CompletionRing : public ListHook<> {
 public:
  CompletionRing(CompletionQueue& whole, Core& core, std::byte* memory, abi::RingShape shape)
      : whole_(whole), core_(core), ring_(memory, shape) {}

  /// Returns false if the queue has overrun, which it never recovers from.
  bool push(const ibv_wc& completion, bool solicited, abi::Origin origin);
  /// Lets the application see the burst's completions. Returns false if an event has found no
  /// memory, and needs another call.
  bool publish();

 private:
  friend class CompletionQueue;

  [[gnu::cold, gnu::noinline]] void on_overrun();
  [[gnu::cold]] bool report_overrun();

  CompletionQueue& whole_;
  Core& core_;
  abi::RingProducer ring_;
  std::uint32_t satisfies_ = 0;  // the kinds of arming that the unpublished completions answer
  bool owes_overrun_ = false;
};

/// Has a ring for each of the device's cores, so that they need no lock.
class CompletionQueue : public UseCounted {
 public:
  CompletionQueue(const Device& device, EventSink& events,
                  const abi::CreateCompletionQueue& request, std::byte* memory);

  CompletionRing& on(const Core& core) { return rings_[core.index]; }
  std::size_t ring_bytes() const { return rings_.size() * rings_.front().ring_.shape().bytes(); }
  /// Returns false if the waiting completions do not fit.
  bool move_to(std::byte* memory, std::uint32_t entries);
  abi::Destroyed recall_events() const { return events_.recall(channel_); }

 private:
  friend class CompletionRing;

  std::deque<CompletionRing> rings_;
  std::atomic<std::uint32_t>* arming_;
  EventSource events_;
  abi::Handle channel_;
  bool wants_timestamps_;
  std::atomic<bool> overrun_ = false;
};

}  // namespace spindrift::engine
