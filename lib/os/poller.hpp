#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "base/non_movable.hpp"
#include "base/units.hpp"
#include "os/descriptor.hpp"

namespace spindrift::os {

/// Waits for descriptors to become readable.
class Poller : NonMovable {
 public:
  /// One wait() reports no more.
  static constexpr std::size_t max_events = 32;

  enum class Trigger : std::uint32_t { level = EPOLLIN, edge = EPOLLIN | EPOLLET };

  /// Watches while it lives. Closing is not enough when another process holds the same file.
  class Watch : NonMovable {
   public:
    Watch(Poller& poller, Descriptor descriptor, std::uint64_t tag,
          Trigger trigger = Trigger::level);
    ~Watch();

    const Descriptor& descriptor() const { return descriptor_; }

   private:
    Poller& poller_;
    Descriptor descriptor_;
  };

  Poller();

  /// Readable when wait() would return at once, so that one poller can watch another.
  const Descriptor& descriptor() const { return epoll_; }
  /// Each event's `data.u64` is the tag of its watch. With no timeout it waits for ever.
  std::span<const epoll_event> wait(std::optional<Duration> timeout);

 private:
  Descriptor epoll_;
  std::array<epoll_event, max_events> events_{};
  bool has_precise_wait_ = true;
};

/// As poll(), but a signal neither ends the wait nor begins it again.
int poll_within(std::span<pollfd> descriptors, std::optional<Duration> timeout);
/// Whether the descriptor becomes readable within the time.
bool wait_readable(const Descriptor& descriptor, Duration timeout);

}  // namespace spindrift::os
