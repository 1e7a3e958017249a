#include "control/event_stream.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <thread>

#include "base/limits.hpp"
#include "os/error.hpp"
#include "os/socket.hpp"

namespace spindrift::control {
namespace {

/// There is room for several events of every object. An application that falls further behind loses
/// some.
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
  ++senders_;
  const bool is_sent = ahead_ == 0 && try_send(event);
  --senders_;
  if (is_sent || ahead_ >= max_backlog) return;
  ++ahead_;
  try {
    newer_.push(event);
  } catch (...) {
    --ahead_;
    throw;
  }
  on_backlog_();
}

void EventStream::flush() {
  for (; !backlog_.empty() && try_send(backlog_.front()); --ahead_) backlog_.pop_front();
  for (; backlog_.empty() && newer_.front() != nullptr && try_send(*newer_.front()); --ahead_)
    newer_.pop();
  if (ahead_ > 0) on_backlog_();
}

void EventStream::recall_unread() {
  while (senders_ > 0) std::this_thread::yield();
  for (; newer_.front() != nullptr; newer_.pop()) backlog_.push_back(*newer_.front());
  // The room is made first, since an event that has been read exists nowhere else.
  int bytes = 0;
  os::check(::ioctl(application_end_.get(), FIONREAD, &bytes), "ioctl");
  const auto unread = static_cast<std::ptrdiff_t>(bytes / event_size_);
  const auto first = backlog_.insert(backlog_.begin(), unread, Event{});
  auto next = first;
  while (next != first + unread &&
         ::recv(application_end_.get(), &*next, event_size_, MSG_DONTWAIT) > 0)
    ++next;
  ahead_ += next - first;
  backlog_.erase(next, first + unread);  // The application may have read some meanwhile.
}

std::uint32_t EventStream::recall(std::uint64_t cookie) {
  ++ahead_;
  try {
    recall_unread();
  } catch (...) {
    --ahead_;
    throw;
  }
  const std::size_t recalled =
      std::erase_if(backlog_, [cookie](const Event& event) { return event.element == cookie; });
  ahead_ -= recalled + 1;
  flush();
  return static_cast<std::uint32_t>(recalled);
}

}  // namespace spindrift::control
