#include "engine/session.hpp"

#include <algorithm>

namespace spindrift::engine {

Session::Session(Device& device, std::unique_ptr<memory::AddressSpace> space, EventSink& events,
                 std::span<std::byte> first_arena)
    : device_(device),
      events_(events),
      arenas_{first_arena},
      memory_(std::move(space)),
      port_events_(events, 1) {  // they name the port by its number
  auto* doorbells = reinterpret_cast<queue::Doorbell*>(
      locate({}, device.slices().size() * sizeof(queue::Doorbell)));
  for (const auto& slice : device.slices()) {
    slices_.emplace_back(slice->core(), doorbells[slices_.size()], queue_pairs_, memory_);
  }
  device.add_listener(port_events_);
}

Session::~Session() { finish_copies(); }

std::byte* Session::locate(const queue::Place& place, std::size_t size) const {
  require(place.arena < arenas_.size(), EINVAL);
  const std::span<std::byte> arena = arenas_[place.arena];
  require(place.offset % queue::cache_line == 0 && place.offset <= arena.size() &&
              size <= arena.size() - place.offset,
          EINVAL);
  return arena.data() + place.offset;
}

void Session::finish_copies() {
  for (SessionSlice& slice : slices_) {
    slice.copies().drain();
    slice.core().xrc_copies.drain();
  }
}

/// Finishes the copies under way and makes their completions visible.
void Session::quiesce() {
  for (const SessionSlice& slice : slices_) slice.core().read_clock();
  finish_copies();
  for (const SessionSlice& slice : slices_) {
    slice.core().settle();
    slice.core().publish();
  }
}

queue::QueryPort::Reply Session::handle(const queue::QueryPort& /*request*/) const {
  const Attachment& link = device_.attachment();
  return {static_cast<std::uint64_t>(link.rate.bits_per_second()), link.mtu, link.is_up ? 1U : 0U};
}

queue::ReadUsage::Reply Session::usage() const {
  using enum queue::ReadUsage::Reply;
  // Every packet sent or stored has been a copy job, if only an empty one.
  if (std::ranges::any_of(slices_, &SessionSlice::has_run_copies) || memory_.was_touched()) {
    return transferred;
  }
  return has_made_a_domain_ ? prepared : queried;
}

}  // namespace spindrift::engine
