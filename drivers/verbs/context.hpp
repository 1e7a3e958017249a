#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <map>
#include <mutex>

#include "queue/connection.hpp"
#include "queue/doorbell.hpp"
#include "verbs/arenas.hpp"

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
  Arenas& arenas() { return arenas_; }

  /// Throws EPERM in a forked child, whose requests would act on its parent's objects.
  void require_opener() const;

  template <class Request>
  typename Request::Reply call(const Request& request, std::span<const int> descriptors = {}) {
    require_opener();
    const std::lock_guard lock{mutex_};
    return connection_.call(request, descriptors);
  }

  void ring_doorbell(queue::Handle queue_pair) {
    if (doorbell_->ring(queue_pair)) wake_engine();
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
  std::mutex mutex_;
  queue::Connection connection_;
  Arenas arenas_;
  os::Mapping guard_;
  queue::Open::Reply device_;
  queue::Doorbell* doorbell_ = nullptr;
  os::Descriptor wake_;
  std::map<int, Channel> channels_;  // by the application's descriptor
};

}  // namespace spindrift::verbs
