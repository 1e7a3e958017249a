#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "abi/entries.hpp"
#include "base/handle_table.hpp"
#include "base/intrusive_list.hpp"
#include "engine/device.hpp"
#include "engine/events.hpp"
#include "engine/ring_mirror.hpp"

namespace spindrift::engine {

class CompletionQueue;
class SessionSlice;

/// One core's part of a completion queue.
class CompletionRing : public ListHook<> {
 public:
  CompletionRing(CompletionQueue& whole, Core& core, std::byte* memory, abi::RingShape shape)
      : whole_(whole), core_(core), ring_(memory, shape) {}

  /// The session may hold the ring's completions back.
  void set_session(SessionSlice& session) { session_ = &session; }
  SessionSlice* session() const { return session_; }

  /// Returns false if the queue has overrun, which it never recovers from.
  bool push(const ibv_wc& completion, bool solicited, abi::Origin origin);
  /// Lets the application see the burst's completions. Returns false if that needs another call,
  /// since they are held back or an event has found no memory.
  bool publish();

  // A host's ring has a mirror, which sends its events once the completions have landed.

  CompletionMirror* mirror() const { return mirror_.get(); }
  bool has_channel() const;
  /// Returns whether there was memory for the event.
  bool notify();
  [[gnu::cold, gnu::noinline]] void on_overrun();
  /// Takes the ring off every list of its core's, before its end.
  void withdraw();

  // A queue is resized in two rounds of messages, while its cores go on completing. All rings share
  // one word for arming, which moves with the first, so no ring raises events in between.

  /// Returns how many completions wait.
  std::uint32_t begin_resize();
  /// If more have come meanwhile than fit, the queue has overrun.
  void move_to(std::byte* memory, abi::RingShape shape);
  void end_resize();

 private:
  friend class CompletionQueue;

  [[gnu::cold]] bool report_overrun();

  CompletionQueue& whole_;
  Core& core_;
  SessionSlice* session_ = nullptr;
  abi::RingProducer ring_;
  std::unique_ptr<CompletionMirror> mirror_;
  std::atomic<std::uint32_t>* arming_ = nullptr;  // It is null during a resize.
  std::uint32_t satisfies_ = 0;  // The unpublished completions answer these kinds of arming.
  bool owes_overrun_ = false;
};

/// A completion queue has a ring for each of the device's cores, so that they need no lock.
class CompletionQueue : public UseCounted {
 public:
  CompletionQueue(const Device& device, EventSink& events,
                  const abi::CreateCompletionQueue& request, std::byte* memory);
  /// A host's queue has one ring, on that core.
  CompletionQueue(Core& core, EventSink& events, const abi::CreateCompletionQueue& request,
                  std::unique_ptr<CompletionMirror> mirror);

  CompletionRing& on(const Core& core) { return rings_[core.index - first_core_]; }
  std::size_t ring_bytes() const { return rings_.size() * rings_.front().ring_.shape().bytes(); }
  abi::Destroyed recall_events() { return events_.recall(channel_); }

 private:
  friend class CompletionRing;

  std::deque<CompletionRing> rings_;
  EventSource events_;
  abi::Handle channel_;
  bool wants_timestamps_;
  CoreIndex first_core_ = 0;
  std::atomic<bool> overrun_ = false;
};

}  // namespace spindrift::engine
