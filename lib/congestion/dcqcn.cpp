#include "congestion/dcqcn.hpp"

#include <algorithm>
#include <cmath>

namespace spindrift::congestion {
namespace {

// These are the paper's values, with its steps of 40 and 200 Mbit/s as shares of its 40 Gbit/s.
constexpr Duration published_gap = 50us;
constexpr Duration published_period = 55us;
constexpr double published_byte_counter = 10e6;
constexpr double additive_step = 0.001;
constexpr double hyper_step = 0.005;
/// Beyond this round trip the timers grow with it, or one queue would bring cut after cut.
constexpr Duration max_published_round_trip = 100us;

/// The minimum rate is one packet in a few milliseconds, which is inside the shortest RC timeout.
constexpr double min_bits_per_second = 10e6;
constexpr int max_steps_at_once = 2000;

}  // namespace

Duration Dcqcn::stretched(Duration published) const {
  return scaled(published, std::max(ratio(pipe_.round_trip(), max_published_round_trip), 1.0));
}

Duration Dcqcn::period() const { return parameters_.timer.value_or(stretched(published_period)); }

double Dcqcn::share_of_link(const std::optional<BitRate>& rate, double otherwise) const {
  return rate ? rate->bits_per_second() / profile_.rate.bits_per_second() : otherwise;
}

void Dcqcn::on_acknowledgement(const Acknowledgement& ack) {
  pipe_.measure(ack.round_trip);
  if (ack.marked_bytes > 0) on_congestion_notice(ack.now);
}

void Dcqcn::on_congestion_notice(Instant now) {
  on_time(now);
  const double gain = parameters_.gain;
  if (last_cut_ != never) {
    if (now - last_cut_ < parameters_.cut_interval.value_or(stretched(published_gap))) return;
    alpha_ *= std::pow(1 - gain, static_cast<double>((now - last_cut_) / period()));
  }
  const double least = std::min(min_bits_per_second / profile_.rate.bits_per_second(), 0.5);
  target_ = current_;
  current_ = std::max(current_ * (1 - alpha_ / 2), least);
  alpha_ = (1 - gain) * alpha_ + gain;
  last_cut_ = now;
  next_timer_ = now + period();
  counted_ = timer_stage_ = byte_stage_ = 0;
}

void Dcqcn::on_time(Instant now) {
  for (int steps = 0; is_limited() && now >= next_timer_; ++steps) {
    // With the default step, the rate is back long before.
    next_timer_ = (steps < max_steps_at_once ? next_timer_ : now) + period();
    ++timer_stage_;
    increase();
  }
}

void Dcqcn::on_sent(Bytes size) {
  if (!is_limited()) return;
  counted_ += size;
  if (static_cast<double>(counted_) < parameters_.byte_counter.value_or(published_byte_counter))
    return;
  counted_ = 0;
  ++byte_stage_;
  increase();
}

void Dcqcn::increase() {
  const double step = share_of_link(parameters_.increase, additive_step);
  if (std::min(timer_stage_, byte_stage_) > parameters_.fast_recovery) {
    target_ += share_of_link(parameters_.hyper_increase, hyper_step);
  } else if (std::max(timer_stage_, byte_stage_) >= parameters_.fast_recovery) {
    target_ += step;
  }
  target_ = std::min(target_, 1.0);
  current_ = (current_ + target_) / 2;
  if (current_ > 1 - additive_step / 2) current_ = 1;  // The rate would otherwise never arrive.
}

Bytes Dcqcn::window() const {
  // The floor of the round trip covers a host's bursts already, so only what was measured doubles.
  const double bytes = std::max({profile_.rate.bytes_in(2 * pipe_.min_seen().value_or(Duration{})),
                                 pipe_.bytes(), 16 * pipe_.packet()});
  return static_cast<Bytes>(parameters_.window.value_or(bytes));
}

std::optional<BitRate> Dcqcn::pacing_rate() const {
  if (!is_limited()) return {};
  return BitRate{current_ * profile_.rate.bits_per_second()};
}

}  // namespace spindrift::congestion
