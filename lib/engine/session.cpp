#include "engine/session.hpp"

#include <algorithm>

#include "base/mistake.hpp"
#include "engine/host_interface.hpp"
#include "memory/host_space.hpp"

namespace spindrift::engine {

Session::Session(Device& device, std::unique_ptr<memory::AddressSpace> space, EventSink& events,
                 std::span<std::byte> first_arena)
    : device_(device),
      events_(events),
      arenas_{first_arena},
      memory_(std::move(space), {.synchronize = [this] { synchronize(); },
                                 .on_change = [this] { control().wake(); }}),
      port_events_(events, 1) {  // These events name the port by its number.
  auto* doorbells =
      reinterpret_cast<abi::Doorbell*>(locate({}, device.slices().size() * sizeof(abi::Doorbell)));
  for (const auto& slice : device.slices())
    slices_.emplace_back(slices_, slice->core(), control(), doorbells[slices_.size()], memory_);
  device.add_listener(port_events_);
}

Session::Session(HostInterface& host, std::uint64_t doorbell, EventSink& events)
    : device_(host.device().device()),
      events_(events),
      memory_(
          std::make_unique<memory::HostSpace>(host.transfers()),
          {.synchronize = [this] { synchronize(); }, .on_change = [this] { control().wake(); }}),
      port_events_(events, 1) {
  require(doorbell % abi::cache_line == 0, EINVAL);
  SessionSlice& slice = slices_.emplace_back(slices_, host, memory_);
  on_host_ = std::make_unique<HostSession>(doorbell, slice, memory_);
  control().call(slice.core().index, [&] {
    slice.activate();
    host.add(*on_host_);
  });
  device_.add_listener(port_events_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): it destroys only the handles that it has found
Session::~Session() {
  while (!tear_down()) {
  }
}

void Session::require_unused(const UseCounted& object, const char* noun, const char* users) {
  if (!object.is_in_use()) return;
  fail_because(EBUSY, "the ", noun, " is still in use; first destroy the ", users, " that use it");
}

std::byte* Session::locate(const abi::Place& place, std::size_t size) const {
  require(place.arena < arenas_.size(), EINVAL);
  const std::span<std::byte> arena = arenas_[place.arena];
  require(place.offset % abi::cache_line == 0 && place.offset <= arena.size() &&
              size <= arena.size() - place.offset,
          EINVAL);
  return arena.data() + place.offset;
}

Session::WorkRingMemory Session::locate(const abi::Place& place, abi::RingShape shape,
                                        abi::RingKind kind) const {
  if (!on_host_) return {kind, locate(place, shape.bytes())};
  auto mirror = std::make_unique<WorkMirror>(kind, Shadow{place.offset, shape});
  return {kind, mirror->memory(), std::move(mirror)};
}

void Session::reserve_mirror(const WorkRingMemory& ring, Handle handle) {
  if (ring.mirror) on_host_->fetcher.reserve(ring.kind, handle);
}

void Session::exchange_mirror(WorkRingMemory& ring, Handle handle) {
  if (on_host_) on_host_->exchange(ring.kind, handle, ring.mirror);
}

DeviceSlice& Session::place_for_queue(bool is_xrc) const {
  if (is_xrc || on_host_) return *device_.slices()[slices_.front().core().index];
  return device_.least_loaded();
}

void Session::while_quiet(SessionSlice& slice, FunctionRef step) {
  if (!slice.is_active()) return step();
  bool has_run = false;
  std::optional<std::uint32_t> held_since;
  const auto message = [&] {
    if (!slice.quiesce()) return;
    step();
    has_run = true;
    slice.end_quiet();  // A flush is visible by the time that the request is answered.
    if (!slice.may_publish()) held_since = slice.releases();
  };
  while (!has_run) control().call(slice.core().index, message);
  if (held_since) await_release(slice, *held_since);
}

void Session::await_release(SessionSlice& slice, std::uint32_t releases) {
  // One round is enough unless a further bind comes meanwhile. The bound keeps a client that never
  // stops binding from holding the control thread.
  constexpr int max_rounds = 64;
  const auto is_released = [&] {
    const bool may_publish = slice.may_publish();
    slice.core().publish();
    return may_publish || slice.releases() != releases;
  };
  for (int round = 0; round < max_rounds; ++round) {
    // The bursts that a bind waits for are over once their cores have taken a message.
    for (const SessionSlice& other : slices_) {
      if (other.is_active()) control().call(other.core().index, [] {});
    }
    if (control().call(slice.core().index, is_released)) return;
  }
}

void Session::synchronize() {
  for (SessionSlice& slice : slices_) while_quiet(slice, [] {});
}

void Session::tear_down_qps() {
  // A queue pair's end costs more where a channel holds many packets, so time limits a message too.
  constexpr Duration max_time = 100us;
  const Handle first = teardown_.next_qp;
  const Handle end = std::min<Handle>(first + ControlPlane::max_slice, qps_.end());
  // To leave one group takes a message to each core, so that is a slice by itself.
  for (Handle handle = first; handle < end; ++handle) {
    const OpenQueuePair* open = qps_.find(handle);
    if (const auto group =
            open != nullptr ? device_.any_group_of(open->get().number()) : std::nullopt)
      return device_.leave(*group, open->get().number());
  }
  std::array<OpenQueuePair::Storage, ControlPlane::max_slice> storage;
  for (SessionSlice& slice : slices_) {
    std::size_t count = 0;
    std::array<Handle, ControlPlane::max_slice> handles{};
    for (Handle handle = first; handle < end; ++handle) {
      const OpenQueuePair* open = qps_.find(handle);
      if (open != nullptr && open->core() == slice.core().index) handles[count++] = handle;
    }
    for (std::size_t done = 0; done < count;) {
      while_quiet(slice, [&] {
        const Duration deadline = slice.core().clock.timestamp() + max_time;
        do {
          slice.attach(handles[done], nullptr);
          storage[handles[done] - first] = qps_.at(handles[done]).close(past_payload_);
        } while (++done < count && slice.core().clock.timestamp() < deadline);
      });
    }
    for (const Handle handle : std::span{handles}.first(count)) qps_.destroy(handle);
  }
  teardown_.next_qp = end;
}

/// XRC receivers of other sessions can reach these queues, on the first core.
void Session::tear_down_srqs() {
  const Handle end = std::min<Handle>(teardown_.next_srq + ControlPlane::max_slice, srqs_.end());
  while_quiet(slices_.front(), [&] {
    for (Handle handle = teardown_.next_srq; handle < end; ++handle) {
      if (Srq* srq = srqs_.find(handle)) srq->withdraw();
    }
  });
  teardown_.next_srq = end;
}

bool Session::tear_down() {
  if (teardown_.next_qp < qps_.end()) {
    tear_down_qps();
  } else if (teardown_.next_srq < srqs_.end()) {
    tear_down_srqs();
  } else {
    for (SessionSlice& slice : slices_) {
      if (!slice.is_active()) continue;
      while_quiet(slice, [&] {
        slice.deactivate();
        if (on_host_) IntrusiveList<HostSession>::remove(*on_host_);
      });
    }
    return true;
  }
  return false;
}

void Session::for_each_qp(auto&& visit) const {
  std::vector<const OpenQueuePair*> all;
  all.reserve(qps_.size());
  qps_.for_each([&](const OpenQueuePair& open) { all.push_back(&open); });
  std::vector<std::size_t> batch;
  for (const SessionSlice& slice : slices_) {
    const CoreIndex core = slice.core().index;
    for (std::size_t next = 0; next < all.size(); batch.clear()) {
      for (; next < all.size() && batch.size() < ControlPlane::max_slice; ++next) {
        if (all[next]->core() == core) batch.push_back(next);
      }
      if (batch.empty()) break;
      control().call(core, [&] {
        for (const std::size_t index : batch) visit(*all[index], index);
      });
    }
  }
}

std::vector<QueuePairStatus> Session::list_qps() const {
  std::vector<QueuePairStatus> statuses(qps_.size());
  for_each_qp(
      [&](const OpenQueuePair& open, std::size_t rank) { statuses[rank] = open.get().status(); });
  return statuses;
}

abi::Payload Session::payload() const {
  abi::Payload sum = past_payload_;
  for_each_qp([&](const OpenQueuePair& open, std::size_t /*rank*/) { sum += open.payload(); });
  return sum;
}

abi::QueryPort::Reply Session::handle(const abi::QueryPort& /*request*/) const {
  const net::LinkState& link = device_.link_state();
  return {static_cast<std::uint64_t>(link.rate.bits_per_second()), link.mtu, link.is_up ? 1U : 0U};
}

abi::ReadUsage::Reply Session::usage() const {
  using enum abi::ReadUsage::Reply;
  // Every packet sent or stored has been a copy job, if only an empty one.
  if (std::ranges::any_of(slices_, &SessionSlice::has_run_copies) || memory_.was_touched()) {
    return transferred;
  }
  return has_made_a_pd_ ? prepared : queried;
}

}  // namespace spindrift::engine
