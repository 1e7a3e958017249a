#pragma once

#include "engine/completion_queue.hpp"
#include "engine/work_rings.hpp"
#include "engine/xrcd.hpp"

namespace spindrift::engine {

/// A shared receive queue. Its receives complete in any order, so a slot is free once it is taken.
/// The queue pairs that use it are all on its core.
class Srq : public UseCounted {
 public:
  struct Parts {
    DeviceSlice& device;
    transport::Memory& memory;
    UseCounted& pd;
    EventSink& events;
    std::byte* ring;
    // Only an XRC queue has these two.
    OpenXrcd* xrc;
    CompletionQueue* completions;
    bool has_shadow;  // Its ring is a host's.
  };

  Srq(const Parts& parts, const abi::CreateSrq& request);

  DeviceSlice& device() const { return device_; }
  wire::Srqn number() const { return number_; }
  transport::Scope scope_for(wire::Qpn user) const { return {&memory_, {pd_, user}}; }
  CompletionQueue* completions() const { return completions_; }
  std::size_t ring_bytes() const { return ring_.bytes(); }
  std::uint32_t max_sge() const { return ring_.max_sge(); }
  ibv_srq_attr attributes() const { return {ring_.capacity(), ring_.max_sge(), limit_}; }
  EventSource& events() { return events_; }

  // These run on its core.

  /// Gives an XRC queue its number, by which receivers find it from now on.
  void offer();
  /// This must come between offer() and its destruction.
  void withdraw();

  bool take(transport::WorkRequest& request);
  /// `ring` is the new one, if the size is to change.
  void modify(const abi::ModifySrq& request, std::byte* ring);

 private:
  DeviceSlice& device_;
  transport::Memory& memory_;
  transport::PdId pd_;
  OpenXrcd* xrc_;
  CompletionQueue* completions_;
  std::array<UseCounted::Use, 4> uses_;
  EventSource events_;
  ReceiveRing ring_;
  std::uint32_t limit_ = 0;
  wire::Srqn number_{};
  bool has_shadow_;
};

}  // namespace spindrift::engine
