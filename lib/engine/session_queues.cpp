// Requests about completion queues and shared receive queues.

#include "base/mistake.hpp"
#include "engine/session.hpp"

namespace spindrift::engine {
namespace {

abi::RingShape shared_ring_shape(std::uint32_t entries, std::uint32_t max_sge) {
  require(abi::is_within_limits(entries, max_sge), EINVAL);
  return abi::receive_ring_shape(entries, max_sge);
}

Shadow completion_shadow(const abi::Place& place, std::uint32_t entries) {
  return {place.offset, abi::completion_ring_shape(entries), CompletionMirror::scale};
}

[[noreturn]] void refuse_resize(std::uint32_t entries, std::uint64_t waiting) {
  fail_because(EINVAL, "cqe is ", entries, ", and ", waiting,
               " completions are waiting; poll them first, or ask for that many");
}

}  // namespace

abi::Destroyed Session::retire(EventSource& events, SessionSlice& slice, FunctionRef end) {
  for (;;) {
    const abi::Destroyed read = events.recall();
    bool has_ended = false;
    while_quiet(slice, [&] {
      has_ended = events.counts().async_events == read.async_events;
      if (has_ended) end();
    });
    if (has_ended) return read;
  }
}

std::size_t Session::completion_rings_size(std::uint32_t entries) const {
  require(entries > 0 && entries <= limits::completion_queue_depth, EINVAL);
  const std::uint32_t scale = on_host_ ? CompletionMirror::scale : 1;
  return slices_.size() * abi::completion_ring_shape(entries * scale).bytes();
}

abi::Created Session::handle(const abi::CreateCompletionQueue& request) {
  const std::size_t size = completion_rings_size(request.entries);
  const Handle handle = ring_quota_.pay_for(size, [&] {
    if (!on_host_)
      return completion_queues_.create(device_, events_, request, locate(request.ring, size));
    DeviceSlice& owner = place_for_queue(false);
    return completion_queues_.create(
        owner.core(), events_, request,
        std::make_unique<CompletionMirror>(completion_shadow(request.ring, request.entries), owner,
                                           on_host_->poster.changed_completions));
  });
  for (SessionSlice& slice : slices_)
    completion_queues_.at(handle).on(slice.core()).set_session(slice);
  return {handle};
}

void Session::resize_on_host(CompletionQueue& cq, const abi::ResizeCompletionQueue& request) {
  Shadow shadow = completion_shadow(request.ring, request.entries);
  CompletionRing& ring = cq.on(slices_.front().core());
  while_quiet(slices_.front(), [&] {
    CompletionMirror& mirror = *ring.mirror();
    const std::uint64_t waiting =
        std::uint64_t{ring.begin_resize()} + mirror.posted_since(request.consumed);
    ring.end_resize();
    if (waiting > shadow.shape().capacity) refuse_resize(request.entries, waiting);
    ring.move_to(shadow.memory(), shadow.ring().shape());
    mirror.move_to(shadow, request.consumed);
    ring.end_resize();
  });
}

abi::Done Session::handle(const abi::ResizeCompletionQueue& request) {
  CompletionQueue& cq = completion_queues_.at(request.handle);
  const std::size_t size = completion_rings_size(request.entries);
  if (on_host_) {
    ring_quota_.exchange(cq.ring_bytes(), size, [&] { resize_on_host(cq, request); });
    return {};
  }
  std::byte* memory = locate(request.ring, size);
  const abi::RingShape shape = abi::completion_ring_shape(request.entries);
  // An adapter would have begun on what was posted before this call, and programs count on it.
  for (const SessionSlice& slice : slices_) {
    if (slice.is_active()) control().call(slice.core().index, [&] { slice.core().poll(); });
  }
  ring_quota_.exchange(cq.ring_bytes(), size, [&] {
    std::uint64_t waiting = 0;
    for (SessionSlice& slice : slices_)
      while_quiet(slice, [&] { waiting += cq.on(slice.core()).begin_resize(); });
    const bool fits = waiting <= shape.capacity;
    for (SessionSlice& slice : slices_) {
      while_quiet(slice, [&] {
        if (fits) cq.on(slice.core()).move_to(memory, shape);
        cq.on(slice.core()).end_resize();
      });
    }
    if (!fits) refuse_resize(request.entries, waiting);
  });
  return {};
}

abi::Destroyed Session::handle(const abi::DestroyCompletionQueue& request) {
  CompletionQueue& cq = completion_queues_.at(request.handle);
  require_unused(cq, "completion queue", "queue pairs and XRC queues");
  // A ring whose event has found no memory is still on its core's list.
  for (SessionSlice& slice : slices_) while_quiet(slice, [&] { cq.on(slice.core()).withdraw(); });
  const abi::Destroyed destroyed = cq.recall_events();
  ring_quota_.give_back(cq.ring_bytes());
  completion_queues_.destroy(request.handle);
  return destroyed;
}

abi::Created Session::handle(const abi::OpenXrcd& request, std::optional<XrcdFile> file) {
  return {xrcds_.create(device_.xrcds().open(request, std::move(file)))};
}

abi::Done Session::handle(const abi::CloseXrcd& request) {
  require_unused(xrcds_.at(request.handle), "XRC domain", "queue pairs and shared receive queues");
  xrcds_.destroy(request.handle);
  return {};
}

abi::CreateSrq::Reply Session::handle(const abi::CreateSrq& request) {
  const bool is_xrc = request.xrcd != abi::no_handle;
  const abi::RingShape shape = shared_ring_shape(request.entries, request.max_sge);
  WorkRingMemory ring = locate(request.ring, shape, abi::RingKind::shared_receives);
  const Srq::Parts parts{
      .device = place_for_queue(is_xrc),
      .memory = memory_,
      .pd = pds_.at(request.pd),
      .events = events_,
      .ring = ring.memory,
      .xrc = is_xrc ? &xrcds_.at(request.xrcd) : nullptr,
      .completions = is_xrc ? &completion_queues_.at(request.completions) : nullptr,
      .has_shadow = on_host_ != nullptr};
  const Handle handle = ring_quota_.pay_for(shape.bytes(), [&] {
    const Handle created = srqs_.create(parts, request);
    if (!is_xrc && !on_host_) return created;
    // Receivers of other sessions store into it, so the first core now uses this one's keys.
    try {
      control().call(slices_.front().core().index, [&] {
        slices_.front().activate();
        reserve_mirror(ring, created);
        srqs_.at(created).offer();
        exchange_mirror(ring, created);
      });
    } catch (...) {
      srqs_.destroy(created);
      throw;
    }
    return created;
  });
  return {handle, static_cast<std::uint32_t>(srqs_.at(handle).number())};
}

abi::Done Session::handle(const abi::ModifySrq& request) {
  Srq& srq = srqs_.at(request.handle);
  if ((request.mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) != 0) {
    fail_because(EINVAL, "the mask is ", in_hex(static_cast<unsigned>(request.mask)),
                 "; expected IBV_SRQ_MAX_WR, IBV_SRQ_LIMIT or both");
  }
  const CoreIndex core = srq.device().core().index;
  if ((request.mask & IBV_SRQ_MAX_WR) == 0) {
    control().call(core, [&] { srq.modify(request, nullptr); });
    return {};
  }
  const abi::RingShape shape = shared_ring_shape(request.entries, srq.max_sge());
  ring_quota_.exchange(srq.ring_bytes(), shape.bytes(), [&] {
    WorkRingMemory ring = locate(request.ring, shape, abi::RingKind::shared_receives);
    while_quiet(slice_on(core), [&] {
      srq.modify(request, ring.memory);
      if (ring.mirror) ring.mirror->adopt_entries();
      exchange_mirror(ring, request.handle);
    });
  });
  return {};
}

ibv_srq_attr Session::handle(const abi::QuerySrq& request) const {
  const Srq& srq = srqs_.at(request.handle);
  return control().call(srq.device().core().index, [&] { return srq.attributes(); });
}

abi::Destroyed Session::handle(const abi::DestroySrq& request) {
  Srq& srq = srqs_.at(request.handle);
  require_unused(srq, "shared receive queue", "queue pairs");
  WorkRingMemory ring{abi::RingKind::shared_receives};
  // An XRC receiver may be storing into one of its receives.
  const abi::Destroyed destroyed = retire(srq.events(), slice_on(srq.device().core().index), [&] {
    srq.withdraw();
    exchange_mirror(ring, request.handle);
  });
  ring_quota_.give_back(srq.ring_bytes());
  srqs_.destroy(request.handle);
  return destroyed;
}

}  // namespace spindrift::engine
