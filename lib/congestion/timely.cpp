#include "congestion/timely.hpp"

#include <utility>

namespace spindrift::congestion {
namespace {

// These are the paper's 50 us, 500 us and 10 Mbit/s, relative to its 20 us and 10 Gbit/s.
constexpr double low_in_round_trips = 2.5;
constexpr double high_in_round_trips = 25;
constexpr double step_of_link = 0.001;

constexpr int hyper_after = 5;
constexpr double min_use_to_increase = 0.8;

}  // namespace

void Timely::on_acknowledgement(const Acknowledgement& ack) {
  pipe_.measure(ack.round_trip);
  if (ack.now - sampled_at_ < pipe_.round_trip()) return;
  const Duration elapsed = ack.now - std::exchange(sampled_at_, ack.now);
  const double allowed = BitRate{rate_}.bytes_in(elapsed);
  const bool is_used =
      static_cast<double>(std::exchange(sent_, 0)) + pipe_.packet() > min_use_to_increase * allowed;
  const double next = next_rate(ack.round_trip, elapsed);
  if (next < rate_ || is_used) set_rate(next);
}

double Timely::next_rate(Duration round_trip, Duration elapsed) {
  const Duration change = round_trip - std::exchange(previous_, round_trip).value_or(round_trip);
  gradient_ += parameters_.gain * (ratio(change, elapsed) - gradient_);
  const int falling = std::exchange(falling_samples_, 0);

  if (round_trip < parameters_.low.value_or(scaled(pipe_.round_trip(), low_in_round_trips)))
    return rate_ + step();
  const Duration high = parameters_.high.value_or(scaled(pipe_.round_trip(), high_in_round_trips));
  if (round_trip > high) return rate_ * (1 - parameters_.decrease * (1 - ratio(high, round_trip)));
  if (gradient_ > 0) return rate_ * (1 - parameters_.decrease * std::min(gradient_, 1.0));
  falling_samples_ = std::min(falling + 1, hyper_after);
  return rate_ + step() * (falling_samples_ == hyper_after ? hyper_after : 1);
}

void Timely::on_loss(Bytes /*size*/, Instant now) {
  if (now - last_loss_cut_ < std::max(pipe_.round_trip(), previous_.value_or(Duration{}))) return;
  last_loss_cut_ = now;
  set_rate(rate_ / 2);
}

double Timely::step() const {
  return parameters_.increase ? parameters_.increase->bits_per_second()
                              : step_of_link * pipe_.rate().bits_per_second();
}

void Timely::set_rate(double bits_per_second) {
  rate_ = std::min(std::max(bits_per_second, step()), pipe_.rate().bits_per_second());
}

std::optional<BitRate> Timely::pacing_rate() const {
  if (rate_ >= pipe_.rate().bits_per_second()) return {};
  return BitRate{rate_};
}

}  // namespace spindrift::congestion
