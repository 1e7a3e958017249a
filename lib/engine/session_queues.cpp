// Requests about completion queues and shared receive queues.

#include "base/mistake.hpp"
#include "engine/session.hpp"

namespace spindrift::engine {
namespace {

std::size_t shared_ring_size(std::uint32_t entries, std::uint32_t max_sge) {
  require(abi::is_within_limits(entries, max_sge), EINVAL);
  return abi::receive_ring_shape(entries, max_sge).bytes();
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
  return slices_.size() * abi::completion_ring_shape(entries).bytes();
}

abi::Created Session::handle(const abi::CreateCompletionQueue& request) {
  const std::size_t size = completion_rings_size(request.entries);
  std::byte* ring = locate(request.ring, size);
  const Handle handle = ring_quota_.pay_for(
      size, [&] { return completion_queues_.create(device_, events_, request, ring); });
  for (SessionSlice& slice : slices_)
    completion_queues_.at(handle).on(slice.core()).set_session(slice);
  return {handle};
}

abi::Done Session::handle(const abi::ResizeCompletionQueue& request) {
  CompletionQueue& cq = completion_queues_.at(request.handle);
  const std::size_t size = completion_rings_size(request.entries);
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
    if (!fits) {
      fail_because(EINVAL, "cqe is ", request.entries, ", and ", waiting,
                   " completions are waiting; poll them first, or ask for that many");
    }
  });
  return {};
}

abi::Destroyed Session::handle(const abi::DestroyCompletionQueue& request) {
  CompletionQueue& cq = completion_queues_.at(request.handle);
  require_unused(cq, "completion queue", "queue pairs and XRC queues");
  // A ring whose event has found no memory is still on its core's list.
  for (SessionSlice& slice : slices_)
    while_quiet(slice, [&] { IntrusiveList<CompletionRing>::remove(cq.on(slice.core())); });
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
  const std::size_t size = shared_ring_size(request.entries, request.max_sge);
  const Srq::Parts parts{
      .device = is_xrc ? *device_.slices().front() : device_.least_loaded(),
      .memory = memory_,
      .pd = pds_.at(request.pd),
      .events = events_,
      .ring = locate(request.ring, size),
      .xrc = is_xrc ? &xrcds_.at(request.xrcd) : nullptr,
      .completions = is_xrc ? &completion_queues_.at(request.completions) : nullptr};
  const Handle handle = ring_quota_.pay_for(size, [&] {
    const Handle created = srqs_.create(parts, request);
    if (!is_xrc) return created;
    // Receivers of other sessions store into it, so the first core now uses this one's keys.
    try {
      control().call(0, [&] {
        slices_.front().activate();
        srqs_.at(created).offer();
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
  const auto modify = [&](std::byte* ring) {
    control().call(srq.device().core().index, [&] { srq.modify(request, ring); });
  };
  if ((request.mask & IBV_SRQ_MAX_WR) == 0) {
    modify(nullptr);
    return {};
  }
  const std::size_t size = shared_ring_size(request.entries, srq.max_sge());
  ring_quota_.exchange(srq.ring_bytes(), size, [&] { modify(locate(request.ring, size)); });
  return {};
}

ibv_srq_attr Session::handle(const abi::QuerySrq& request) const {
  const Srq& srq = srqs_.at(request.handle);
  return control().call(srq.device().core().index, [&] { return srq.attributes(); });
}

abi::Destroyed Session::handle(const abi::DestroySrq& request) {
  Srq& srq = srqs_.at(request.handle);
  require_unused(srq, "shared receive queue", "queue pairs");
  // An XRC receiver may be storing into one of its receives.
  const abi::Destroyed destroyed =
      retire(srq.events(), slices_[srq.device().core().index], [&] { srq.withdraw(); });
  ring_quota_.give_back(srq.ring_bytes());
  srqs_.destroy(request.handle);
  return destroyed;
}

}  // namespace spindrift::engine
