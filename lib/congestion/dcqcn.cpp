#include "congestion/dcqcn.hpp"

#include <algorithm>
#include <cmath>

namespace spindrift::congestion {
namespace {

// The paper's, with its steps of 40 and 200 Mbit/s as shares of its 40 Gbit/s.
constexpr double gain = 1.0 / 256;
constexpr Duration least_gap = 50us;
constexpr Duration period = 55us;
constexpr Bytes byte_counter = 10'000'000;
constexpr int fast_recovery_stages = 5;
constexpr double additive_step = 0.001;
constexpr double hyper_step = 0.005;

/// One packet in a few milliseconds, which is inside the shortest RC timeout.
constexpr double least_bits_per_second = 10e6;
constexpr Bytes least_packets_in_flight = 16;

}  // namespace

Dcqcn::Dcqcn(const Link& link) : link_(link) {}

void Dcqcn::on_acknowledgement(const Acknowledgement& ack) {
  least_seen_ = std::min(least_seen_, ack.round_trip);
  if (ack.marked_bytes > 0) on_congestion_notice(ack.now);
}

void Dcqcn::on_congestion_notice(Instant now) {
  on_time(now);
  if (last_cut_ != never) {
    if (now - last_cut_ < least_gap) return;
    alpha_ *= std::pow(1 - gain, static_cast<double>((now - last_cut_) / period));
  }
  const double least = std::min(least_bits_per_second / link_.rate.bits_per_second(), 0.5);
  target_ = current_;
  current_ = std::max(current_ * (1 - alpha_ / 2), least);
  alpha_ = (1 - gain) * alpha_ + gain;
  last_cut_ = now;
  next_timer_ = now + period;
  counted_ = timer_stage_ = byte_stage_ = 0;
}

void Dcqcn::on_time(Instant now) {
  // However long it has been, the rate is back after about a thousand steps.
  for (; is_limited() && now >= next_timer_; next_timer_ += period) {
    ++timer_stage_;
    increase();
  }
}

void Dcqcn::on_sent(Bytes size) {
  if (!is_limited()) return;
  counted_ += size;
  if (counted_ < byte_counter) return;
  counted_ = 0;
  ++byte_stage_;
  increase();
}

void Dcqcn::increase() {
  if (std::min(timer_stage_, byte_stage_) > fast_recovery_stages) {
    target_ += hyper_step;
  } else if (std::max(timer_stage_, byte_stage_) >= fast_recovery_stages) {
    target_ += additive_step;
  }
  target_ = std::min(target_, 1.0);
  current_ = (current_ + target_) / 2;
  if (current_ > 1 - additive_step / 2) current_ = 1;  // or it would never arrive
}

Bytes Dcqcn::window() const {
  const Duration measured = least_seen_ == Duration::max() ? Duration{} : 2 * least_seen_;
  const double bytes = link_.rate.bytes_in(std::max(measured, link_.least_round_trip));
  return std::max(static_cast<Bytes>(bytes), least_packets_in_flight * link_.packet_size);
}

std::optional<BitRate> Dcqcn::pacing_rate() const {
  if (!is_limited()) return {};
  return BitRate{current_ * link_.rate.bits_per_second()};
}

}  // namespace spindrift::congestion
