#pragma once

#include "engine/queue_pair.hpp"

namespace spindrift::engine {

/// An application's hold on a queue pair. Only an XRC receiver has more than one.
class OpenQueuePair : NonMovable {
 public:
  OpenQueuePair(std::shared_ptr<QueuePair> held, OpenXrcd* xrc, EventSink& events,
                std::uint64_t cookie)
      : held_(std::move(held)), xrc_(xrc), events_(events, cookie) {
    held_->add_listener(events_);
  }

  QueuePair& get() const { return *held_; }
  abi::Destroyed recall_events() const { return events_.recall(); }

 private:
  std::shared_ptr<QueuePair> held_;
  UseCounted::Use xrc_;
  EventSource events_;
};

}  // namespace spindrift::engine
