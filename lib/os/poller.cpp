#include "os/poller.hpp"

#include <sys/syscall.h>

#include <algorithm>

#include "os/error.hpp"

namespace spindrift::os {
namespace {

timespec to_timespec(Duration span) { return {span / 1s, (span % 1s).count()}; }

}  // namespace

Poller::Watch::Watch(Poller& poller, Descriptor descriptor, std::uint64_t tag, Trigger trigger)
    : poller_(poller), descriptor_(std::move(descriptor)) {
  epoll_event event{.events = static_cast<std::uint32_t>(trigger), .data = {.u64 = tag}};
  check(::epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_ADD, descriptor_.get(), &event), "epoll_ctl");
}

Poller::Watch::~Watch() {
  ::epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_DEL, descriptor_.get(), nullptr);
}

Poller::Poller() : epoll_(check(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {}

std::span<const epoll_event> Poller::wait(std::optional<Duration> timeout) {
  const timespec limit = to_timespec(timeout.value_or(Duration{}));
  const timespec* until = timeout ? &limit : nullptr;
  const int room = static_cast<int>(events_.size());
  long count = -1;
  if (has_precise_wait_) {
    count = ::syscall(SYS_epoll_pwait2, epoll_.get(), events_.data(), room, until, nullptr, 0);
    // Kernels before 5.11 lack it, and older container runtimes forbid it.
    has_precise_wait_ = count >= 0 || (errno != ENOSYS && errno != EPERM);
  }
  if (!has_precise_wait_) {
    pollfd readable{epoll_.get(), POLLIN, 0};
    ::ppoll(&readable, 1, until, nullptr);
    count = ::epoll_wait(epoll_.get(), events_.data(), room, 0);
  }
  return std::span{events_}.first(static_cast<std::size_t>(std::max(count, 0L)));
}

int poll_within(std::span<pollfd> descriptors, std::optional<Duration> timeout) {
  const auto start = std::chrono::steady_clock::now();
  const auto wait_for_the_rest = [&] {
    const Duration spent = std::chrono::steady_clock::now() - start;
    const timespec left = to_timespec(std::max(timeout.value_or(spent), spent) - spent);
    return ::ppoll(descriptors.data(), descriptors.size(), timeout ? &left : nullptr, nullptr);
  };
  return retrying(wait_for_the_rest);
}

bool wait_readable(const Descriptor& descriptor, Duration timeout) {
  pollfd readable{descriptor.get(), POLLIN, 0};
  return poll_within({&readable, 1}, timeout) > 0;
}

}  // namespace spindrift::os
