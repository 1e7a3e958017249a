#include "engine/control_plane.hpp"

namespace spindrift::engine {
namespace {

cm::Context context_of(Core& core) {
  return {core.now, core.timers, core.random, core.allocation_failures};
}

}  // namespace

ControlPlane::ControlPlane(const Core::All& cores, Messenger* messenger, std::uint64_t seed)
    : cores_(cores),
      messenger_(messenger),
      random_(seed),
      context_(messenger != nullptr ? cm::Context{now_, timers_, random_, failures_}
                                    : context_of(*cores.front())) {}

void ControlPlane::deliver(CoreIndex core, FunctionRef message) {
  messenger_ != nullptr ? messenger_->deliver(core, message) : message();
}

void ControlPlane::synchronize() {
  for (const auto& core : cores_) deliver(core->index, [] {});
}

void ControlPlane::withdraw(const Budget& budget) {
  posts_.remove_if([&](const Post& post) { return post.budget == &budget; });
}

void ControlPlane::poll() {
  // Each may take a message, and clients' requests wait meanwhile.
  constexpr std::size_t max_posts = 16;
  // Posts come before timers, so that an answer which has arrived is never taken to be late.
  for (std::size_t count = 0; count < max_posts && posts_.front() != nullptr; ++count) {
    try_allocating(failures_, posts_.front()->task);
    --posts_.front()->budget->used;
    posts_.pop();
  }
  timers_.fire(now_);
  failures_seen_.store(failures_ + timers_.allocation_failures(), std::memory_order_relaxed);
}

Instant ControlPlane::next_deadline() {
  return posts_.front() != nullptr ? now_ : timers_.next_deadline();
}

}  // namespace spindrift::engine
