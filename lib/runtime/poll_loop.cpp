#include "runtime/poll_loop.hpp"

#include "os/alarm.hpp"
#include "os/entropy.hpp"

namespace spindrift::runtime {
namespace {

using Trigger = os::Poller::Trigger;

/// A busy core's counters are no older than this.
constexpr Duration publication_interval = 200us;

}  // namespace

PollLoop::PollLoop() : alarm_(wakers_, os::create_alarm(), wake_tag, Trigger::edge) {}

void PollLoop::attach(engine::Core& core) {
  core_ = &core;
  core.random.set_entropy(os::random_bits);
  core.set_alarm([this] { wake(); });
}

std::list<os::Poller::Watch> PollLoop::watch_ports(os::Poller& poller) const {
  std::list<os::Poller::Watch> watches;
  for (const net::PortPoller* port : pollers_) {
    for (const int descriptor : port->descriptors(core_->index)) {
      watches.emplace_back(poller, os::duplicate(descriptor), wake_tag,
                           port->is_level_triggered() ? Trigger::level : Trigger::edge);
    }
  }
  return watches;
}

void PollLoop::wake() const { os::ring(alarm_.descriptor()); }

void PollLoop::stop() {
  is_stopped_ = true;
  wake();
}

void PollLoop::call(FunctionRef message) {
  // In this order, wait() either sees the message or is seen here.
  mailbox_.put(message);
  if (is_waiting_) wake();
  mailbox_.await();
}

bool PollLoop::wait(os::Poller& poller, std::optional<Duration> timeout) {
  is_waiting_ = true;
  const bool is_woken = mailbox_.has_mail() || !poller.wait(timeout).empty();
  is_waiting_.store(false, std::memory_order_relaxed);
  return is_woken;
}

void PollLoop::run(IdlePolicy& policy) {
  for (;;) {
    const bool worked = run_once();
    if (is_stopped_) return;
    if (core_->now >= next_publication_) publish();
    policy.after_burst(worked);
  }
}

bool PollLoop::run_once() {
#ifndef NDEBUG
  core_->set_owner(std::this_thread::get_id());
#endif
  const bool has_mail = mailbox_.has_mail();
  if (has_mail) [[unlikely]] {
    core_->read_clock();
    mailbox_.serve();
    core_->rouse();  // An application's thread may have served it, while the core's own sleeps.
  }
  return !is_stopped_ && (burst() || has_mail);
}

bool PollLoop::burst() {
  bool worked = core_->poll();
  for (net::PortPoller* port : pollers_) worked |= port->pump(core_->index, core_->now);
  return worked;
}

void PollLoop::set_failure(std::exception_ptr failure) {
  failure_ = std::move(failure);
  has_failed_ = true;
}

void PollLoop::throw_if_failed() const {
  if (has_failed_) std::rethrow_exception(failure_);
}

void PollLoop::run_messages() {
  core_->set_owner(std::this_thread::get_id());
  while (!is_stopped_) {
    wait(wakers_, {});
    if (mailbox_.has_mail()) mailbox_.serve();
  }
}

Instant PollLoop::next_deadline(Instant now) {
  Instant next = core_->next_deadline();
  for (net::PortPoller* port : pollers_)
    next = std::min(next, port->before_sleep(core_->index, now));
  return next;
}

void PollLoop::publish() {
  next_publication_ = core_->now + publication_interval;
  if (publish_) publish_();
}

}  // namespace spindrift::runtime
