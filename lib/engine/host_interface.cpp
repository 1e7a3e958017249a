#include "engine/host_interface.hpp"

#include "base/allocation.hpp"

namespace spindrift::engine {
namespace {

constexpr std::size_t max_held_frames = 1024;
constexpr std::size_t max_held_room = 256 * wire::run_room;
/// Beyond these, the device takes no more frames in and sends no more data.
constexpr std::size_t max_waiting_jobs = 256;
constexpr std::size_t max_waiting_copies = 512;
constexpr std::size_t frames_in_a_burst = 160;

constexpr Duration doorbell_interval = 10us;
constexpr Duration transfer_interval = 2us;
/// A request that came without settle() waits this long for the host, which then loses its
/// sessions.
constexpr Duration max_wait_for_quiet = 1s;

}  // namespace

HostInterface::HostInterface(Device& device, CoreIndex core, memory::CopyEngine& engine,
                             std::function<void()> on_settled)
    : device_(*device.slices()[core]),
      on_settled_(std::move(on_settled)),
      transfers_(engine, device_.host_counters()) {
  held_.reserve(max_held_frames);
  device.control().call(core, [this] {
    this->core().hosts.push_back(this);
    device_.set_host(this);
  });
}

HostInterface::~HostInterface() {
  device_.device().control().call(core().index, [this] {
    transfers_.restart();
    std::erase(core().hosts, this);
    device_.set_host(nullptr);
    device_.pause_data(false);
    while (!held_.empty()) held_.pop_front();
  });
}

void HostInterface::tell_core() {
  has_mail_ = true;
  core().rouse();
}

HostInterface::Ticket HostInterface::settle() {
  const Ticket ticket = ++asked_;
  tell_core();
  return ticket;
}

void HostInterface::resume() {
  resumed_ = asked_.load();
  tell_core();
}

void HostInterface::abandon() {
  transfers_.halt();
  tell_core();
}

void HostInterface::wake() {
  is_woken_ = true;
  tell_core();
}

void HostInterface::add(HostSession& session) {
  if (transfers_.is_halted()) lose_all();
  sessions_.push_back(session);
}

/// No transfer of the session's may be under way.
void HostInterface::lose(HostSession& session) {
  session.fetcher.give_up();
  session.poster.give_up();
  session.memory.set_gone();
}

void HostInterface::lose_all() {
  transfers_.restart();
  sessions_.for_each([](HostSession& session) { lose(session); });
}

void HostInterface::read_mail() {
  if (has_mail_.load(std::memory_order_relaxed) && has_mail_.exchange(false) &&
      is_woken_.exchange(false)) {
    sessions_.for_each([](HostSession& session) { session.fetcher.wake(); });
    next_round_ = core().now;
  }
  if (transfers_.is_halted()) lose_all();
  if (phase_ == Phase::still && resumed_ >= serving_) phase_ = Phase::running;
  if ((phase_ == Phase::running || phase_ == Phase::still) && asked_ > serving_) {
    serving_ = asked_;
    phase_ = Phase::catching_up;
    needs_round_ = true;
  }
}

bool HostInterface::advance(HostSession& session, auto& step) {
  using State = memory::TransferList::State;
  State state = State::under_way;
  try_allocating(device_.transport_counters().allocation_failures,
                 [&] { state = step.advance(transfers_); });
  if (state == State::refused) {
    step.give_up();
    session.is_failing = true;
  }
  return state != State::under_way;
}

void HostInterface::hold(wire::Packet frame) {
  if (held_.size() == max_held_frames || held_room_ >= max_held_room) {
    ++device_.host_counters().dropped;
    return;
  }
  held_room_ += frame.buffer().room;
  held_.push_back(std::move(frame));
}

void HostInterface::begin_round() {
  // Frames that come while it catches up are for afterwards, or it might never be done.
  const bool is_for_everyone = phase_ == Phase::running ? wants_everyone() : needs_round_;
  if (!is_for_everyone && (phase_ != Phase::running || core().now < next_round_)) return;
  in_round_ = is_for_everyone ? held_.size() - admitted_ : 0;
  needs_round_ = false;
  next_round_ = never;
  is_in_round_ = true;
  sessions_.for_each([&](HostSession& session) {
    if (session.is_served() && (is_for_everyone || !session.fetcher.is_napping()))
      session.fetcher.begin_round();
  });
}

void HostInterface::advance_round() {
  bool is_over = true;
  sessions_.for_each([&](HostSession& session) { is_over &= advance(session, session.fetcher); });
  if (!is_over) return;
  is_in_round_ = false;
  admitted_ += in_round_;
  sessions_.for_each([&](const HostSession& session) {
    if (!session.is_served() || session.fetcher.is_napping()) return;
    next_round_ = std::min(
        next_round_, core().now + (session.fetcher.is_busy() ? Duration{} : doorbell_interval));
  });
}

bool HostInterface::is_backed_up() const {
  return copies_.jobs() >= max_waiting_jobs || copies_.copies() >= max_waiting_copies;
}

void HostInterface::admit_frames() {
  for (std::size_t count = 0; count < frames_in_a_burst && admitted_ > 0 && !is_backed_up();
       ++count, --admitted_) {
    const wire::Packet frame = held_.pop_front();
    held_room_ -= frame.buffer().room;
    device_.take_in(frame);
  }
}

bool HostInterface::fetch() {
  transfers_.begin_burst();
  read_mail();
  // It is decided before frames come in, so that they cannot keep the device from sending.
  const bool may_work = is_open() && !is_backed_up();
  device_.pause_data(!may_work);
  if (is_open() && !is_in_round_) begin_round();
  if (is_in_round_) advance_round();
  const bool has_lost = end_failing_sessions();
  if (!may_work || admitted_ == 0) return has_lost;
  admit_frames();
  return true;
}

bool HostInterface::run_copies() { return copies_.run() > 0; }

bool HostInterface::advance_posting(bool may_begin) {
  bool has_posted = false;
  sessions_.for_each([&](HostSession& session) {
    CompletionPoster& poster = session.poster;
    if (!poster.is_in_round() && poster.has_changes()) {
      if (session.is_failing || session.memory.is_gone()) return poster.give_up();
      if (may_begin) poster.begin_round();
    }
    if (poster.is_in_round()) has_posted |= advance(session, poster);
    // A receive that was posted just before the host heard of the failure has woken nobody.
    if (poster.take_failure()) {
      session.fetcher.wake();
      next_round_ = core().now;
    }
  });
  return has_posted;
}

bool HostInterface::is_quiet() const {
  bool is_posting = false;
  sessions_.for_each(
      [&](const HostSession& session) { is_posting |= session.poster.is_in_round(); });
  return !is_posting && !is_in_round_ && copies_.is_idle() && transfers_.is_idle();
}

bool HostInterface::has_changes() const {
  bool any = false;
  sessions_.for_each([&](const HostSession& session) { any |= session.poster.has_changes(); });
  return any;
}

void HostInterface::advance_phase() {
  if (phase_ == Phase::catching_up && !needs_round_ && !is_in_round_ && admitted_ == 0)
    phase_ = Phase::draining;
  if (phase_ != Phase::draining || !is_quiet() || !core().runnable.empty() || has_changes()) return;
  phase_ = Phase::still;
  device_.pause_data(true);
  settled_ = serving_;
  on_settled_();
}

/// Their transfers cannot be told from the others', so no new one begins until all have ended.
bool HostInterface::end_failing_sessions() {
  bool is_any = false;
  sessions_.for_each([&](HostSession& session) {
    if (!session.is_failing || session.memory.is_gone()) return;
    is_any = true;
    transfers_.poll();
    if (transfers_.is_idle()) lose(session);
  });
  transfers_.set_draining(is_any && !transfers_.is_idle());
  return is_any && transfers_.is_idle();
}

bool HostInterface::post() {
  const Phase before = phase_;
  const bool has_posted = advance_posting(phase_ != Phase::still && quiet_wanted_since_ == never);
  const bool has_lost = end_failing_sessions();
  advance_phase();
  return has_posted || has_lost || phase_ != before || transfers_.is_burst_over() ||
         transfers_.is_halted();
}

bool HostInterface::quiesce() {
  const Instant now{core().clock.timestamp()};
  if (now - std::min(now, quiet_wanted_since_) > max_wait_for_quiet) transfers_.halt();
  transfers_.begin_burst();
  if (transfers_.is_halted()) lose_all();
  if (is_in_round_) advance_round();
  // Progress may queue a job of its own, such as an ACK for the stores that have just finished.
  for (bool has_run = true; has_run; has_run = run_copies()) core().progress();
  core().publish();
  advance_posting(false);
  const bool is_done = is_quiet();
  quiet_wanted_since_ = is_done ? never : std::min(now, quiet_wanted_since_);
  return is_done;
}

void HostInterface::end_quiet() {
  quiesce();
  quiet_wanted_since_ = never;
}

Instant HostInterface::next_deadline() const {
  const Instant now = core().now;
  if (has_mail()) return now;
  if (!transfers_.is_idle()) return now + transfer_interval;
  if (phase_ == Phase::still) return asked_ > serving_ || resumed_ >= serving_ ? now : never;
  // What is left has been put off, and wake() or the return of memory will end that.
  if (!is_quiet()) return now + allocation_retry;
  if (phase_ != Phase::running || has_changes() || !held_.empty() || device_.is_data_paused())
    return now + transfer_interval;
  return next_round_;
}

}  // namespace spindrift::engine
