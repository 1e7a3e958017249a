#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "client/connection.hpp"
#include "client/pinned_arenas.hpp"
#include "client/shared_arenas.hpp"
#include "provider/verbs/dead_engine_flusher.hpp"
#include "provider/verbs/dependents.hpp"
#include "provider/verbs/errors.hpp"
#include "provider/verbs/page_watch.hpp"
#include "provider/verbs/private_abi.hpp"
#include "provider/verbs/process.hpp"
#include "provider/verbs/waiting.hpp"

namespace spindrift::verbs {

/// A context is an open device: the connection to the engine, and the memory shared with it.
class Context : NonMovable {
 public:
  /// Returns whether the environment names an engine.
  static bool is_configured();

  /// Fills in the provider's part of `exposed`. The process must be locked.
  explicit Context(ibv_context& exposed);
  /// Returns once the engine has let go of the application's memory.
  ~Context();

  /// Keeps the context that the old objects still belong to: one of an engine that has gone, or of
  /// the parent process.
  void succeed(std::unique_ptr<Context> predecessor);
  /// If the engine has gone, this also flushes what has been posted.
  bool has_lost_engine(std::chrono::milliseconds wait);

  const abi::Open::Reply& device() const { return device_; }
  /// A forked child gets what its parent last saw.
  abi::QueryPort::Reply port();
  const Dependents& address_handles() const { return address_handles_; }
  /// Throws EPERM in a forked child, which shares their memory with its parent.
  client::Arenas& arenas();
  /// Only a context on a card has one. Throws EPERM in a forked child.
  client::Pinner& pinner();
  PageWatch::Subscriber& page_watch();
  static abi::Place gate_place();

  // The application's objects are known by the addresses of their public structures.
  void add_object(const void* exposed, abi::Handle handle);
  void remove_object(const void* exposed);
  /// Returns this context, a predecessor or null.
  const Context* owner_of(const void* exposed, abi::Handle handle) const;

  /// Returns whether this is a forked child, whose requests would act on its parent's objects.
  bool is_inherited() const { return generation_ != fork_generation(); }
  /// Throws EPERM in a forked child.
  void require_opener() const;

  template <class Request>
  typename Request::Reply call(const Request& request, std::span<const int> descriptors = {}) {
    require_opener();
    const std::lock_guard lock{mutex_};
    return connection_.call(request, descriptors);
  }

  /// Sends a request to end something, which an engine that has gone has ended already.
  template <class Request>
  typename Request::Reply call_to_end(const Request& request) {
    try {
      return call(request);
    } catch (const std::system_error& error) {
      if (error.code().value() != EIO || !has_lost_engine(engines_last_moments)) throw;
      return {};
    }
  }

  DeadEngineFlusher& flusher() { return flusher_; }
  /// Once the engine has gone, nothing recalls the events of an object that is being destroyed.
  void discard_events(int channel = -1) const;
  /// Gives the next event of a descriptor that the engine has closed, or throws EIO. Returns false
  /// if the descriptor is not this context's.
  bool read_last_event(int descriptor, std::span<std::byte> event);

  /// Gets the engine to look at a doorbell that has just been rung.
  void on_doorbell(bool must_wake) {
    waiting_.on_post();
    if (in_process_ != nullptr) {
      // The first post goes at once, and those that follow it go together. A lost count does no
      // harm.
      const unsigned earlier = posts_.load(std::memory_order_relaxed);
      posts_.store(earlier + 1, std::memory_order_relaxed);
      if (earlier % posts_in_a_burst == 0) in_process_->drive();
    }
    if (must_wake) wake_engine();
  }

  Waiting& waiting() { return waiting_; }

  /// Polls with `look`, which returns whether it found anything. If not, it lets the engine work.
  bool poll(Spin& spin, auto&& look) {
    if (in_process_ == nullptr) {
      if (!look()) {
        waiting_.on_empty_poll(spin, *gate_);
        std::ignore = has_lost_engine_lately();  // which flushes
        // "Empty" must not be a time slice old. A program that next hears of a disconnection
        // destroys its queue pair, and with it what has completed meanwhile.
        if (!look()) return false;
      }
      spin.end();
      waiting_.on_found();
      return true;
    }
    posts_.store(0, std::memory_order_relaxed);
    if (look()) return true;
    in_process_->drive();
    return look();
  }

  void expect_to_block() {
    if (in_process_ != nullptr) in_process_->expect_absence();
  }

  /// Returns the application's descriptor.
  os::Descriptor create_channel();
  abi::Handle channel_handle(const ibv_comp_channel& channel);

 private:
  /// A burst is small, so that the peer works on one while the next is being posted.
  static constexpr unsigned posts_in_a_burst = 32;
  /// The engine's descriptors do not all close at once.
  static constexpr std::chrono::milliseconds engines_last_moments{1000};

  struct Channel {
    abi::Handle handle;
    ino_t socket;
  };

  void wake_engine() const;
  void move_to_card(os::Descriptor container);
  bool read_own_last_event(int descriptor, std::span<std::byte> event);
  /// Unlike has_lost_engine(), this seldom makes a system call.
  bool has_lost_engine_lately();
  void forget_closed_channels();

  int command_fd_;
  std::atomic<int> async_events_ = -1;
  pid_t opener_;
  unsigned generation_ = fork_generation();
  Dependents address_handles_;
  std::mutex mutex_;
  client::Connection connection_;
  abi::InProcessEngine* in_process_;
  std::atomic<unsigned> posts_ = 0;  // since the last poll
  Waiting waiting_;
  // It has either the first of these, or the other two.
  std::optional<client::SharedArenas> shared_arenas_;
  std::optional<client::Pinner> pinner_;
  std::optional<client::PinnedArenas> pinned_arenas_;
  abi::CopyGate* gate_ = nullptr;
  os::Mapping guard_;
  abi::Open::Reply device_;
  abi::QueryPort::Reply port_;
  os::Descriptor wake_;
  DeadEngineFlusher flusher_;
  std::atomic<std::int64_t> tick_of_last_check_ = 0;
  std::map<int, Channel> channels_;  // by the application's descriptor
  std::size_t channels_found_open_ = 0;
  std::unordered_map<const void*, abi::Handle> objects_;  // Process::objects_mutex guards it.
  std::optional<PageWatch::Subscriber> page_watch_;
  std::unique_ptr<Context> predecessor_;
};

}  // namespace spindrift::verbs
