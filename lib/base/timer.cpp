#include "base/timer.hpp"

#include <utility>

#include "base/allocation.hpp"

namespace spindrift {

Instant TimerQueue::next_deadline() const {
  return heap_.empty() ? overflow_deadline_ : std::min(heap_[0]->deadline_, overflow_deadline_);
}

bool TimerQueue::fire(Instant now) {
  if (next_deadline() > now) return false;
  if (overflow_deadline_ <= now) fire_overflow(now);
  while (!heap_.empty() && heap_[0]->deadline_ <= now) {
    Timer& timer = *heap_[0];
    remove(timer);
    timer.on_timer(now);
  }
  return true;
}

bool TimerQueue::is_in_heap(const Timer& timer) const {
  return timer.index_ < heap_.size() && heap_[timer.index_] == &timer;
}

Timer* TimerQueue::next_of(const Timer& timer) { return reinterpret_cast<Timer*>(timer.index_); }

void TimerQueue::link(Timer& timer, Timer* next) {
  timer.index_ = reinterpret_cast<std::uintptr_t>(next);
}

void TimerQueue::remove_from_overflow(Timer& timer) {
  for (Timer** first : {&overflow_, &overdue_}) {
    if (*first == &timer) {
      *first = next_of(timer);
      return;
    }
    for (Timer* each = *first; each != nullptr; each = next_of(*each)) {
      if (next_of(*each) == &timer) return link(*each, next_of(timer));
    }
  }
}

void TimerQueue::fire_overflow(Instant now) {
  // The list is not sorted, so the time between two walks of it has a floor.
  constexpr Duration granularity = 100us;
  overflow_deadline_ = never;
  for (Timer* rest = std::exchange(overflow_, nullptr); rest != nullptr;) {
    Timer& timer = *std::exchange(rest, next_of(*rest));
    const bool is_due = timer.deadline_ <= now;
    link(timer, std::exchange(is_due ? overdue_ : overflow_, &timer));
    if (!is_due)
      overflow_deadline_ =
          std::min(overflow_deadline_, std::max(timer.deadline_, now + granularity));
  }
  while (overdue_ != nullptr) {
    Timer& timer = *std::exchange(overdue_, next_of(*overdue_));
    timer.deadline_ = never;
    timer.on_timer(now);
  }
}

void TimerQueue::place(Timer& timer, std::size_t index) {
  heap_[index] = &timer;
  timer.index_ = index;
}

void TimerQueue::sift(Timer& timer) {
  std::size_t index = timer.index_;
  while (index > 0 && timer.deadline_ < heap_[(index - 1) / 2]->deadline_) {
    place(*heap_[(index - 1) / 2], index);
    index = (index - 1) / 2;
  }
  for (std::size_t child = 2 * index + 1; child < heap_.size(); child = 2 * index + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1]->deadline_ < heap_[child]->deadline_) ++child;
    if (timer.deadline_ <= heap_[child]->deadline_) break;
    place(*heap_[child], index);
    index = child;
  }
  place(timer, index);
}

void TimerQueue::remove(Timer& timer) {
  Timer& last = *heap_.back();
  heap_.pop_back();
  if (&last != &timer) {
    last.index_ = timer.index_;
    sift(last);
  }
  timer.deadline_ = never;
}

Timer::~Timer() {
  if (deadline_ == never) return;
  queue_.is_in_heap(*this) ? queue_.remove(*this) : queue_.remove_from_overflow(*this);
}

void Timer::wake_by(Instant deadline) {
  if (deadline >= deadline_) return;
  if (std::exchange(deadline_, deadline) == never) {
    if (make_room(queue_.heap_, 1, queue_.allocation_failures_)) {
      index_ = queue_.heap_.size();
      queue_.heap_.push_back(this);
    } else {
      TimerQueue::link(*this, std::exchange(queue_.overflow_, this));
    }
  }
  if (queue_.is_in_heap(*this)) {
    queue_.sift(*this);
  } else {
    queue_.overflow_deadline_ = std::min(queue_.overflow_deadline_, deadline);
  }
}

}  // namespace spindrift
