#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <map>
#include <mutex>

#include "queue/connection.hpp"
#include "queue/doorbell.hpp"
#include "verbs/arenas.hpp"
#include "verbs/objects.hpp"
#include "verbs/process.hpp"

namespace spindrift::verbs {

/// An open device: the connection to the engine, and the memory shared with it.
class Context : Pinned {
 public:
  /// Whether the environment names an engine.
  static bool is_configured();

  /// Fills in the provider's part of `exposed`.
  explicit Context(ibv_context& exposed);
  /// Returns once the engine has let go of the application's memory.
  ~Context();

  const queue::Open::Reply& device() const { return device_; }
  /// A forked child gets what its parent last saw.
  queue::QueryPort::Reply port();
  const Dependents& address_handles() const { return address_handles_; }
  std::unique_ptr<Arenas::Block> new_ring(queue::RingShape shape, std::size_t count = 1);

  /// Whether this is a forked child, whose requests would act on its parent's objects.
  bool is_inherited() const { return generation_ != fork_generation(); }
  /// Throws EPERM if it is.
  void require_opener() const;

  template <class Request>
  typename Request::Reply call(const Request& request, std::span<const int> descriptors = {}) {
    require_opener();
    const std::lock_guard lock{mutex_};
    return connection_.call(request, descriptors);
  }

  void ring_doorbell(std::uint32_t core, queue::Handle queue_pair) {
    if (doorbells_[core].ring(queue_pair)) wake_engine();
  }

  /// Returns the application's descriptor.
  os::Descriptor create_channel();
  queue::Handle channel_handle(const ibv_comp_channel& channel);

 private:
  struct Channel {
    queue::Handle handle;
    ino_t socket;
  };

  void wake_engine() const;
  void forget_closed_channels();

  int command_fd_;
  pid_t opener_;
  unsigned generation_ = fork_generation();
  Dependents address_handles_;
  std::mutex mutex_;
  queue::Connection connection_;
  Arenas arenas_;
  os::Mapping guard_;
  queue::Open::Reply device_;
  queue::QueryPort::Reply port_;
  queue::Doorbell* doorbells_ = nullptr;  // one for each core
  os::Descriptor wake_;
  std::map<int, Channel> channels_;  // by the application's descriptor
};

}  // namespace spindrift::verbs
