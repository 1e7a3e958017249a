#include "control/event_stream.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/limits.hpp"
#include "os/error.hpp"
#include "os/socket.hpp"

namespace spindrift::control {
namespace {

/// Room for several events of every object. An application that falls further behind loses some.
constexpr std::size_t max_backlog = std::size_t{4} * limits::max_qp;

}  // namespace

EventStream::EventStream(std::size_t event_size, const OnBacklog& on_backlog)
    : event_size_(event_size), on_backlog_(on_backlog) {
  auto [ours, theirs] = os::socket_pair();
  ::shutdown(ours.get(), SHUT_RD);
  our_end_ = std::move(ours);
  application_end_ = std::move(theirs);
}

bool EventStream::try_send(const Event& event) const {
  return ::send(our_end_.get(), &event, event_size_, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ||
         errno == EPIPE;
}

void EventStream::push(const Event& event) {
  const std::lock_guard lock{mutex_};
  if ((backlog_.empty() && try_send(event)) || backlog_.size() >= max_backlog) return;
  backlog_.push_back(event);
  on_backlog_();
}

void EventStream::flush() {
  const std::lock_guard lock{mutex_};
  send_backlog();
}

void EventStream::send_backlog() {
  while (!backlog_.empty() && try_send(backlog_.front())) backlog_.pop_front();
  if (!backlog_.empty()) on_backlog_();
}

std::uint32_t EventStream::recall(std::uint64_t cookie) {
  const std::lock_guard lock{mutex_};
  // The room is made first, since an event that has been read exists nowhere else.
  int bytes = 0;
  os::check(::ioctl(application_end_.get(), FIONREAD, &bytes), "ioctl");
  const auto unread = static_cast<std::ptrdiff_t>(bytes / event_size_);
  auto next = backlog_.insert(backlog_.begin(), unread, Event{});
  const auto end = next + unread;
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): it does not wait
  while (next != end && ::recv(application_end_.get(), &*next, event_size_, MSG_DONTWAIT) > 0)
    ++next;
  backlog_.erase(next, end);  // the application may have read some meanwhile
  const std::size_t recalled =
      std::erase_if(backlog_, [cookie](const Event& event) { return event.element == cookie; });
  send_backlog();
  return static_cast<std::uint32_t>(recalled);
}

}  // namespace spindrift::control
