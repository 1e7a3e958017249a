#include "congestion/swift.hpp"

#include <cmath>
#include <utility>

namespace spindrift::congestion {
namespace {

// The target slides over its range between these windows, which are in steps.
constexpr double scaling_from = 0.1;
constexpr double scaling_to = 100;
constexpr double host_delay_gain = 0.125;
constexpr int timeouts_to_collapse = 5;

}  // namespace

void Swift::start() {
  fabric_.packets = pipe_.bytes() / pipe_.packet();
  host_.packets = parameters_.max_window * fabric_.packets;
}

void Swift::on_acknowledgement(const Acknowledgement& ack) {
  const bool is_first = !pipe_.min_seen();
  pipe_.measure(ack.round_trip);
  if (is_first) start();
  timeouts_ = 0;
  // One slow path among many is no reason to cut, so two samples close together must agree.
  const Duration previous = std::exchange(round_trip_, ack.round_trip);
  const bool is_close = ack.now - std::exchange(sampled_at_, ack.now) < pipe_.round_trip() / 2;
  steer(fabric_, is_close ? std::min(previous, round_trip_) : round_trip_, fabric_target(), ack);

  host_delay_ += scaled(ack.receiver_delay - host_delay_, host_delay_gain);
  steer(host_, host_delay_, parameters_.host_target.value_or(2 * pipe_.round_trip()), ack);
}

/// Small windows mean many flows, and the queue of many flows is longer at its best.
Duration Swift::fabric_target() const {
  const Duration queueing = pipe_.round_trip() / 2;
  const Duration range =
      scaled(parameters_.target.value_or(pipe_.round_trip() + queueing), parameters_.scaling_range);
  const double share =
      (1 / std::sqrt(fabric_.packets * pipe_.packet() / pipe_.step()) - 1 / std::sqrt(scaling_to)) /
      (1 / std::sqrt(scaling_from) - 1 / std::sqrt(scaling_to));
  return parameters_.target.value_or(pipe_.unloaded() + queueing) +
         scaled(range, std::clamp(share, 0.0, 1.0));
}

void Swift::steer(Window& window, Duration delay, Duration target,
                  const Acknowledgement& ack) const {
  if (delay < target) {
    const double acked = static_cast<double>(ack.bytes) / pipe_.packet();
    window.packets = bounded(window.packets + step() * acked / std::max(window.packets, 1.0));
  } else {
    cut(window, 1 - parameters_.decrease * ratio(delay - target, delay), ack.now);
  }
}

void Swift::cut(Window& window, double factor, Instant now) const {
  if (now - window.last_cut < round_trip_ || factor >= 1) return;
  window = {bounded(window.packets * std::max(factor, 1 - parameters_.max_decrease)), now};
}

double Swift::bounded(double packets) const {
  return std::clamp(packets, parameters_.min_window,
                    parameters_.max_window * pipe_.bytes() / pipe_.packet());
}

void Swift::on_loss(Bytes /*size*/, Instant now) { cut(fabric_, 0, now); }

void Swift::on_timeout(Instant now) {
  timeouts_ = std::min(timeouts_ + 1, timeouts_to_collapse);
  if (timeouts_ == timeouts_to_collapse) fabric_.packets = parameters_.min_window;
  cut(fabric_, 0, now);
}

Bytes Swift::window() const {
  return std::max<Bytes>(static_cast<Bytes>(packets() * pipe_.packet()), 1);
}

std::optional<BitRate> Swift::pacing_rate() const {
  if (packets() >= 1) return {};
  // A sample far past the target is stale by the time that the next packet goes.
  const Duration round_trip = std::min(round_trip_, 2 * fabric_target());
  return BitRate::of(packets() * pipe_.packet(), std::max(round_trip, pipe_.round_trip()));
}

}  // namespace spindrift::congestion
