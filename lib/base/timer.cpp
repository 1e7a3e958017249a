#include "base/timer.hpp"

namespace spindrift {

Instant TimerQueue::next_deadline() const { return heap_.empty() ? never : heap_[0]->deadline_; }

bool TimerQueue::fire(Instant now) {
  const bool any = next_deadline() <= now;
  while (next_deadline() <= now) {
    Timer& timer = *heap_[0];
    remove(timer);
    timer.on_timer(now);
  }
  return any;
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
  if (deadline_ != never) queue_.remove(*this);
}

void Timer::wake_by(Instant deadline) {
  if (deadline >= deadline_) return;
  if (deadline_ == never) {
    index_ = queue_.heap_.size();
    queue_.heap_.push_back(this);
  }
  deadline_ = deadline;
  queue_.sift(*this);
}

}  // namespace spindrift
