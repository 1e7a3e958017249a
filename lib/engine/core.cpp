#include "engine/core.hpp"

#include <algorithm>
#include <cassert>

#include "base/allocation.hpp"
#include "engine/device_slice.hpp"
#include "engine/host_interface.hpp"
#include "engine/queue_pair.hpp"
#include "engine/session_slice.hpp"

namespace spindrift::engine {
namespace {

/// A core looks again this soon at a full port, an empty pool or an unfinished copy.
constexpr Duration retry_interval = 20us;
/// So few copies take little time, and reading the clock would add much to a lone message's
/// latency.
constexpr std::size_t max_untimed_copies = 4;

}  // namespace

Core::Core(CoreIndex its_index, net::Clock& time, const BufferLimits& limits, std::uint64_t seed)
    : index(its_index),
      clock(time),
      random(seed),
      spray{index, timers, random, limits.retained, limits.early} {}

bool Core::for_sessions(auto&& step) {
  bool any = false;
  for (SessionSlice* session = sessions.front(); session != nullptr;
       session = sessions.after(*session)) {
    any |= step(*session);
  }
  return any;
}

bool Core::for_devices(bool (DeviceSlice::*step)()) {
  bool any = false;
  for (DeviceSlice* device : devices) any |= (device->*step)();
  return any;
}

bool Core::for_hosts(bool (HostInterface::*step)()) {
  bool any = false;
  for (HostInterface* host : hosts) any |= (host->*step)();
  return any;
}

bool Core::poll() {
  assert(is_current() && phase() % 2 == 0);
  read_clock();
  advance_phase();
  // Frames come before timers, so that an answer which has arrived is never taken to be late.
  bool worked = for_sessions([](SessionSlice& session) { return session.answer_doorbell(); });
  if (worked && was_idle_ && timers.next_deadline() > now) {
    for (const net::PortQueue* port : ports) port->driver().put_off_polling();
  }
  for (net::PortQueue* port : ports) worked |= port->receive();
  const bool has_hosts = !hosts.empty();
  worked |= has_hosts && for_hosts(&HostInterface::fetch);
  worked |= for_devices(&DeviceSlice::end_arrivals);
  worked |= timers.fire(now);
  if (!put_off.empty() && now >= resume_at_) resume_put_off();
  worked |= progress();
  for (DeviceSlice* device : devices) device->begin_sending();
  for (net::PortQueue* port : ports) worked |= port->pull(now);
  std::size_t copied = 0;
  for_sessions([&](SessionSlice& session) { return (copied += session.run_copies()) > 0; });
  if (!xrc_copies.is_idle()) copied += xrc_copies.run();
  if (has_hosts && for_hosts(&HostInterface::run_copies)) copied += max_untimed_copies + 1;
  advance_phase();
  if (copied > 0) {
    worked = true;
    if (copied > max_untimed_copies) read_clock();
    progress();
  }
  worked |= for_devices(&DeviceSlice::end_burst);
  for (net::PortQueue* port : ports) worked |= port->flush();
  publish();
  worked |= has_hosts && for_hosts(&HostInterface::post);
  was_idle_ = !worked && runnable.empty();
  return !was_idle_;
}

void Core::advance_phase() {
  phase_.store(phase_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

bool Core::progress() {
  const bool any = !runnable.empty();
  while (QueuePair* qp = runnable.pop_front()) qp->progress();
  return any;
}

/// It stops at the first queue pair that fails again, so a long shortage costs the same however
/// many wait.
void Core::resume_put_off() {
  resume_at_ = now + allocation_retry;
  for (const std::uint64_t failures = all_allocation_failures();
       !put_off.empty() && all_allocation_failures() == failures;)
    put_off.pop_front()->progress();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it takes rings off the list
void Core::publish() {
  // A ring that is held back, or whose event has found no memory, stays on the list.
  for (CompletionRing* next = unpublished.front(); next != nullptr;) {
    CompletionRing& completions = *std::exchange(next, unpublished.after(*next));
    if (completions.publish()) IntrusiveList<CompletionRing>::remove(completions);
  }
}

std::uint64_t Core::all_allocation_failures() const {
  std::uint64_t sum = allocation_failures + timers.allocation_failures();
  for (DeviceSlice* device : devices)
    sum += device->own_allocation_failures() + device->pool().allocation_failures();
  return sum;
}

/// Memory comes back slowly, and a try that fails takes longer than the usual interval.
Instant Core::retry_time() {
  if (const std::uint64_t failures = all_allocation_failures();
      std::exchange(failures_seen_, failures) != failures)
    short_of_memory_until_ = now + allocation_retry;
  return std::max(now + retry_interval, short_of_memory_until_);
}

Instant Core::next_deadline() {
  const bool held_up = for_sessions([](SessionSlice& session) { return session.has_copies(); }) ||
                       !xrc_copies.is_idle() || !unpublished.empty();
  Instant next = std::min(timers.next_deadline(), held_up ? retry_time() : never);
  if (!put_off.empty()) next = std::min(next, resume_at_);
  for (const HostInterface* host : hosts) next = std::min(next, host->next_deadline());
  for (const net::PortQueue* port : ports) {
    if (const auto wait = port->wait())
      next = std::min(next, *wait > Duration{} ? now + *wait : retry_time());
  }
  return next;
}

bool Core::fall_asleep() {
  asleep_ = true;
  return !for_devices(&DeviceSlice::has_mail) &&
         std::ranges::none_of(hosts, &HostInterface::has_mail) &&
         !for_sessions([](SessionSlice& session) { return !session.doorbell().fall_asleep(); });
}

void Core::wake_up() {
  asleep_.store(false, std::memory_order_relaxed);
  for_sessions([](SessionSlice& session) {
    session.doorbell().wake_up();
    return false;
  });
}

void Core::rouse() {
  if (asleep_ && asleep_.exchange(false)) alarm_();
}

}  // namespace spindrift::engine
