#pragma once

#include "engine/completion_queue.hpp"
#include "engine/work_rings.hpp"
#include "engine/xrc_domain.hpp"

namespace spindrift::engine {

/// A shared receive queue. Its receives complete in any order, so a slot is free once it is taken.
/// The queue pairs that use it are all on its core.
class SharedQueue : public Shared {
 public:
  struct Parts {
    DeviceSlice& device;
    transport::Memory& memory;
    Shared& domain;
    EventSink& events;
    std::byte* ring;
    // Only for XRC.
    OpenXrcDomain* xrc;
    CompletionQueue* completions;
  };

  SharedQueue(const Parts& parts, const queue::CreateSharedQueue& request);
  ~SharedQueue();

  DeviceSlice& device() const { return device_; }
  wire::Srqn number() const { return number_; }
  transport::Scope scope_for(wire::Qpn user) const { return {&memory_, {domain_, user}}; }
  CompletionQueue* completions() const { return completions_; }
  std::size_t ring_bytes() const { return ring_.bytes(); }
  ibv_srq_attr attributes() const { return {ring_.capacity(), ring_.most_ranges(), limit_}; }
  queue::Destroyed recall_events() const { return events_.recall(); }

  bool take(transport::WorkRequest& request);
  /// `ring` is the new one, if the size is to change.
  void modify(const queue::ModifySharedQueue& request, std::byte* ring);

 private:
  DeviceSlice& device_;
  transport::Memory& memory_;
  transport::DomainId domain_;
  OpenXrcDomain* xrc_;
  CompletionQueue* completions_;
  std::array<Shared::Use, 4> uses_;
  EventSource events_;
  ReceiveRing ring_;
  std::uint32_t limit_ = 0;
  wire::Srqn number_;
};

}  // namespace spindrift::engine
