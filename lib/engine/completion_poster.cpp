#include "engine/completion_poster.hpp"

namespace spindrift::engine {

void CompletionPoster::take_snapshot() {
  while (WorkMirror* mirror = changed_work.pop_front()) work_.push_back(*mirror);
  while (CompletionMirror* mirror = changed_completions.pop_front())
    completions_.push_back(*mirror);
  stand_ins_.clear();
  list_.clear();
  work_.for_each([this](WorkMirror& mirror) { mirror.take_snapshot(stand_ins_); });
  completions_.for_each([this](CompletionMirror& mirror) {
    mirror.take_snapshot();
    mirror.plan_room(list_);
  });
}

void CompletionPoster::plan_stores() {
  list_.clear();
  completions_.for_each([this](CompletionMirror& mirror) { mirror.plan_entries(list_); });
  for (auto& [address, head] : stand_ins_) list_.store(address, head.data(), head.size(), true);
  work_.for_each([this](WorkMirror& mirror) { mirror.plan_posting(list_); });
  completions_.for_each([this](CompletionMirror& mirror) { mirror.plan_index(list_); });
  completions_.for_each([this](CompletionMirror& mirror) { mirror.plan_armings(list_); });
}

void CompletionPoster::on_posted() {
  while (WorkMirror* mirror = work_.pop_front()) has_posted_failure_ |= mirror->on_posted();
  while (CompletionMirror* mirror = completions_.pop_front()) mirror->on_posted();
}

CompletionPoster::State CompletionPoster::advance(memory::Transfers& transfers) {
  if (phase_ == Phase::snapshot) {
    take_snapshot();
    phase_ = Phase::room;
  }
  if (phase_ == Phase::room) {
    if (const State state = list_.advance(transfers); state != State::done) return state;
    completions_.for_each([](CompletionMirror& mirror) { mirror.on_room(); });
    phase_ = Phase::planning;
  }
  if (phase_ == Phase::planning) {
    plan_stores();
    phase_ = Phase::storing;
  }
  if (phase_ == Phase::storing) {
    if (const State state = list_.advance(transfers); state != State::done) return state;
    phase_ = Phase::idle;
    on_posted();
  }
  return State::done;
}

void CompletionPoster::give_up() {
  const auto empty = [](auto& list) {
    while (list.pop_front() != nullptr) {
    }
  };
  empty(changed_work);
  empty(changed_completions);
  empty(work_);
  empty(completions_);
  phase_ = Phase::idle;
}

}  // namespace spindrift::engine
