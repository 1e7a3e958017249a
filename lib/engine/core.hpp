// One polling core. It makes no system call itself: ports, time, memory and events all come
// through interfaces, so the daemon and the simulator run the very same bursts.
//
// Call poll() until it returns false, and after every message. Then sleep until next_deadline(), a
// frame, a doorbell or its alarm, between fall_asleep() and wake_up().
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "base/intrusive_list.hpp"
#include "base/random.hpp"
#include "base/timer.hpp"
#include "net/port_queue.hpp"
#include "spray/context.hpp"
#include "transport/copy_queue.hpp"
#include "transport/work_request.hpp"

namespace spindrift::engine {

class CompletionRing;
class DeviceSlice;
class HostInterface;
class QueuePair;
class SessionSlice;

using wire::CoreIndex;

/// How much memory one core's channels may hold.
struct BufferLimits {
  spray::Budget retained = spray::Budget::of_buffers(4096, 2048);
  spray::Budget early = spray::Budget::of_buffers(4096, 2048);

  /// These limits suit an engine whose pools all grow on demand. A window can then reach 100 MB,
  /// even in packets that fill a third of their buffers.
  static constexpr BufferLimits growing() {
    constexpr spray::Budget each = spray::Budget::of_buffers(94'000, 78'000);
    return {each, each};
  }
};

class Core : NonMovable {
 public:
  using All = std::vector<std::unique_ptr<Core>>;

  Core(CoreIndex its_index, net::Clock& time, const BufferLimits& limits, std::uint64_t seed);

  /// Runs one burst, and returns whether it did anything.
  bool poll();
  /// Returns whether the latest burst found nothing to do.
  bool was_idle() const { return was_idle_; }
  Instant next_deadline();
  /// Returns false if work has come meanwhile.
  bool fall_asleep();
  void wake_up();
  /// Another thread calls `alarm` to end the core's sleep.
  void set_alarm(std::function<void()> alarm) { alarm_ = std::move(alarm); }
  /// Any thread may call this after it has given the core work.
  void rouse();

  /// Returns whether the calling thread may touch what this core owns. It is for assertions.
  bool is_current() const {
    return owner_ == std::thread::id{} || owner_ == std::this_thread::get_id();
  }

  void set_owner(std::thread::id owner) { owner_.store(owner, std::memory_order_relaxed); }

  void read_clock() { now = clock.now(); }
  bool progress();
  void publish();
  /// Adds up the failures of the core, its timers and its devices.
  std::uint64_t all_allocation_failures() const;
  /// The phase is odd from a burst's start until its copies are over. Any thread may read it.
  std::uint64_t phase() const { return phase_.load(std::memory_order_acquire); }

  // Everything on this core shares these.
  const CoreIndex index;
  net::Clock& clock;
  Instant now{};
  Random random;
  TimerQueue timers;
  spray::Resources spray;
  transport::WorkRequestPool requests;
  /// An XRC receiver stores into many applications, and its answers wait for them all.
  transport::CopyQueue xrc_copies;
  std::vector<DeviceSlice*> devices;
  std::vector<net::PortQueue*> ports;
  IntrusiveList<SessionSlice> sessions;  // A host's sessions are its interface's to serve.
  std::vector<HostInterface*> hosts;
  std::uint64_t allocation_failures = 0;  // These are the failures that belong to no one device.

  // Work is noted here as it arises, and done once for the whole burst.
  IntrusiveList<QueuePair, QueuePair> runnable;
  // These queue pairs make progress again when there is memory.
  IntrusiveList<QueuePair, QueuePair> put_off;
  IntrusiveList<CompletionRing> unpublished;

 private:
  bool for_sessions(auto&& step);
  bool for_devices(bool (DeviceSlice::*step)());
  [[gnu::noinline]] bool for_hosts(bool (HostInterface::*step)());
  [[gnu::cold]] void resume_put_off();
  Instant retry_time();
  void advance_phase();

  std::function<void()> alarm_;
  std::atomic<std::thread::id> owner_;  // It is unset while one thread runs the whole engine.
  bool was_idle_ = true;
  std::uint64_t failures_seen_ = 0;
  Instant short_of_memory_until_{};
  Instant resume_at_{};
  std::atomic<std::uint64_t> phase_ = 0;
  alignas(64) std::atomic<bool> asleep_ = false;
};

}  // namespace spindrift::engine
