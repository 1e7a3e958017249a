#include "congestion/nscc.hpp"

#include <algorithm>
#include <utility>

namespace spindrift::congestion {
namespace {

// The published gains are for this network; scale_ and the target carry them to any other.
constexpr double reference_bdp = 150'000;
constexpr Duration reference_target = 12us;

constexpr double max_window_in_bdp = 1.5;
constexpr double proportional_gain = 4;
constexpr double fair_gain = 5;
constexpr double fast_gain = 0.25;
constexpr double fairness_step = 0.15;
constexpr double decrease_gain = 0.8;
constexpr double delay_filter_gain = 0.0125;
constexpr Duration no_queue = 1us;
constexpr Bytes packets_per_increase = 8;

constexpr double least_window_in_packets = 1.0 / 64;
/// On a slow link a few packets take longer than any measured round trip.
constexpr Bytes least_bdp_in_packets = 8;

double ratio(Duration a, Duration b) { return to_seconds(a) / to_seconds(b); }

}  // namespace

Nscc::Nscc(const Link& link) : link_(link), packet_(static_cast<double>(link.packet_size)) {
  scale_to(link.least_round_trip);
  window_ = max_window_;
}

void Nscc::scale_to(Duration round_trip) {
  base_ = std::max({round_trip, link_.least_round_trip,
                    link_.rate.time_for(least_bdp_in_packets * link_.packet_size)});
  const double bdp = link_.rate.bytes_in(base_);
  scale_ = bdp / reference_bdp;
  max_window_ = max_window_in_bdp * bdp;
  set_window(window_);
}

void Nscc::set_window(double bytes) {
  window_ = std::clamp(bytes, least_window_in_packets * packet_, max_window_);
}

void Nscc::on_acknowledgement(const Acknowledgement& received) {
  Acknowledgement ack = received;
  if (std::exchange(was_notified_, false)) ack.marked_bytes = ack.bytes;
  latest_ = ack.round_trip;
  if (ack.round_trip < least_seen_) {
    least_seen_ = ack.round_trip;
    scale_to(least_seen_);
  }
  const Duration delay = std::max(ack.round_trip - base_, Duration{});
  const bool marked = ack.marked_bytes > 0;
  // Delay with no mark is one slow path, not a full fabric, and must not move the average.
  const Duration sample = !marked && delay > base_ ? base_ / 4 : delay;
  average_delay_ += scaled(sample - average_delay_, delay_filter_gain);

  if (quick_adapt(ack, delay)) return;
  increase(static_cast<double>(ack.bytes - ack.marked_bytes), delay);
  if (marked) {
    uncongested_run_ = 0;
    if (delay >= base_) decrease(ack.now);
  }
  apply_increase(ack);
}

/// After heavy congestion, drops straight to what got through. True if the feedback is used up.
bool Nscc::quick_adapt(const Acknowledgement& ack, Duration delay) {
  acked_in_period_ += ack.bytes;
  const bool stale_mark = marks_to_ignore_ > 0 && ack.marked_bytes > 0;
  marks_to_ignore_ = std::max<Bytes>(marks_to_ignore_ - ack.bytes, 0);
  if (stale_mark) return true;
  if (ack.now < period_end_) return false;

  const double delivered = std::max(static_cast<double>(acked_in_period_), packet_);
  const bool adapt = period_end_ != Instant{} && ack.window_limited &&
                     (quick_adapt_armed_ || delay > 4 * base_) && delivered < max_window_ / 8 &&
                     delivered < window_;
  period_end_ = ack.now + 2 * base_;
  acked_in_period_ = 0;
  quick_adapt_armed_ = false;
  if (adapt) {
    set_window(delivered);
    pending_increase_ = 0;
    marks_to_ignore_ = ack.in_flight;
  }
  return adapt;
}

void Nscc::increase(double bytes, Duration delay) {
  uncongested_run_ = delay < no_queue ? uncongested_run_ + bytes : 0;
  if (delay >= base_) {
    pending_increase_ += fair_gain * packet_ * scale_ * bytes;
  } else if (uncongested_run_ > std::max(window_, packet_)) {
    set_window(window_ + fast_gain * scale_ * bytes);
  } else {
    pending_increase_ +=
        proportional_gain * packet_ * scale_ * bytes * ratio(base_ - delay, reference_target);
  }
}

void Nscc::decrease(Instant now) {
  if (average_delay_ <= base_ || now - last_decrease_ < base_) return;
  const double excess = ratio(average_delay_ - base_, average_delay_);
  set_window(window_ * std::max(1 - decrease_gain * excess, 0.5));
  last_decrease_ = now;
}

void Nscc::apply_increase(const Acknowledgement& ack) {
  acked_since_increase_ += ack.bytes;
  if (acked_since_increase_ <= packets_per_increase * link_.packet_size &&
      ack.now - last_increase_ < base_) {
    return;
  }
  double step = pending_increase_ / std::max(window_, packet_);
  if (ack.now - last_fairness_step_ >= base_) {
    step += fairness_step * packet_ * scale_;
    last_fairness_step_ = ack.now;
  }
  // The steps are sized in packets, and would undo a fractional window at a stroke.
  if (window_ < packet_) step = ack.marked_bytes > 0 ? 0 : std::min(step, window_ / 2);
  set_window(window_ + step);
  pending_increase_ = 0;
  acked_since_increase_ = 0;
  last_increase_ = ack.now;
}

void Nscc::on_loss(Bytes size, Instant now) {
  if (window_ > packet_) {
    set_window(std::max(window_ - static_cast<double>(size), packet_));
    last_loss_cut_ = now;
  } else if (now - last_loss_cut_ >= base_) {  // the rest of one burst's losses say nothing new
    set_window(window_ / 2);
    last_loss_cut_ = now;
  }
  marks_to_ignore_ = std::max<Bytes>(marks_to_ignore_ - size, 0);
  uncongested_run_ = 0;
  quick_adapt_armed_ = true;
}

void Nscc::on_timeout(Instant /*now*/) { quick_adapt_armed_ = true; }

std::optional<BitRate> Nscc::pacing_rate() const {
  if (window_ >= packet_) return {};
  return BitRate::of(window_, std::clamp(latest_, base_, 2 * base_));
}

}  // namespace spindrift::congestion
