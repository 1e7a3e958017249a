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
  auto* doorbells =
      reinterpret_cast<abi::Doorbell*>(locate({}, device.slices().size() * sizeof(abi::Doorbell)));
  for (const auto& slice : device.slices()) {
    slices_.emplace_back(slice->core(), doorbells[slices_.size()], qps_, memory_);
  }
  device.add_listener(port_events_);
}

Session::~Session() {
  finish_copies();
  qps_.for_each([&](const OpenQueuePair& open) {
    while (const auto group = device_.groups().any_of(open.get()))
      device_.leave(*group, open.get());
  });
}

std::byte* Session::locate(const abi::Place& place, std::size_t size) const {
  require(place.arena < arenas_.size(), EINVAL);
  const std::span<std::byte> arena = arenas_[place.arena];
  require(place.offset % abi::cache_line == 0 && place.offset <= arena.size() &&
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
    slice.core().progress();
    slice.core().publish();
  }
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
