#include "engine/session.hpp"

#include "engine/engine.hpp"

namespace spindrift::engine {

Session::Session(Engine& engine, Device& device, std::unique_ptr<memory::AddressSpace> space,
                 EventSink& events, std::span<std::byte> first_arena)
    : engine_(engine),
      device_(device),
      events_(events),
      arenas_{first_arena},
      doorbell_(*reinterpret_cast<queue::Doorbell*>(locate({}, sizeof(queue::Doorbell)))),
      memory_(std::move(space)) {
  engine.attach(*this);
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
  copies_.drain();
  engine_.core().xrc_copies.drain();
}

/// Finishes the copies under way and makes their completions visible.
void Session::quiesce() {
  engine_.read_clock();
  finish_copies();
  engine_.settle();
  engine_.publish();
}

bool Session::answer_doorbell() {
  return doorbell_.collect([this](queue::Handle handle) {
    if (const OpenQueuePair* open = queue_pairs_.find(handle)) open->get().needs_attention();
  });
}

bool Session::run_copies() {
  has_run_copies_ |= has_copies();
  return copies_.run();
}

queue::ReadUsage::Reply Session::usage() const {
  using enum queue::ReadUsage::Reply;
  // Every packet sent or stored has been a copy job, if only an empty one.
  if (has_run_copies_ || memory_.was_touched()) return transferred;
  return has_made_a_domain_ ? prepared : queried;
}

}  // namespace spindrift::engine
