// The threads that poll an engine's cores. The first core runs on the caller's thread and also
// serves the control socket, for which it stops the others between their bursts.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "engine/engine.hpp"
#include "monitor/counter_board.hpp"
#include "os/poller.hpp"
#include "runtime/paused_clock.hpp"

namespace spindrift::runtime {

using engine::CoreIndex;

enum class Idle : std::uint8_t { sleep, spin };

/// A sleep costs about this much, so a core spins through a shorter one.
inline constexpr Duration min_sleep = 15us;

/// For a core that has nothing to do. Returns when it must look again.
Instant before_sleep(engine::Core& core, std::span<net::PortPoller* const> pollers, Instant now);

inline os::Poller::Trigger trigger_for(const net::PortPoller& pollers) {
  return pollers.is_level_triggered() ? os::Poller::Trigger::level : os::Poller::Trigger::edge;
}

class CoreRuntime : NonMovable {
 public:
  /// The tag of a descriptor whose only purpose is to end a core's sleep.
  static constexpr std::uint64_t wake_tag = 0;

  /// While it lives, the first core's thread may touch anything in the engine. Pauses may nest.
  class Pause : NonMovable {
   public:
    explicit Pause(CoreRuntime& runtime);
    ~Pause();

   private:
    CoreRuntime& runtime_;
  };

  struct Duties {
    std::vector<net::PortPoller*> pollers;
    /// Waits on the first core's poller, up to the timeout if there is one. Returns whether to go
    /// on.
    std::function<bool(std::optional<Duration>)> serve{};
    /// Runs first on each core's thread.
    std::function<void(wire::CoreIndex)> prepare{};
    monitor::CounterBoard* board = nullptr;
  };

  CoreRuntime(std::size_t cores, Idle idle, const engine::BufferLimits& limits = {});

  engine::Engine& engine() { return engine_; }
  os::Poller& poller(wire::CoreIndex core) { return workers_[core].poller; }
  PausedClock& clock(wire::CoreIndex core) { return workers_[core].clock; }
  /// Makes the first core serve, from any thread.
  void call_first() const;

  /// Returns when `serve` says so, with the other threads ended.
  void run(const Duties& duties);

 private:
  struct Worker {
    Worker();

    PausedClock clock;
    os::Poller poller;
    os::Poller::Watch alarm;
    std::mutex turn;  // held while it is not asleep or paused
  };

  std::vector<net::Clock*> clocks();
  void work(wire::CoreIndex index, const Duties& duties, const auto& wait);
  void assist(wire::CoreIndex index, const Duties& duties);
  void dismiss();

  Idle idle_;
  std::deque<Worker> workers_;
  engine::Engine engine_;
  int pauses_ = 0;
  std::atomic<bool> paused_ = false;
  std::atomic<bool> ending_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

}  // namespace spindrift::runtime
