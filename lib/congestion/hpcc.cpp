#include "congestion/hpcc.hpp"

namespace spindrift::congestion {
namespace {

/// The default increase lets this many flows share the spare capacity between them.
constexpr double flows_planned_for = 32;
constexpr double min_hpcc_window = 1.0 / 256;  // It is in packets.

}  // namespace

void Hpcc::on_acknowledgement(const Acknowledgement& ack) {
  const bool is_first = !pipe_.min_seen();
  pipe_.measure(ack.round_trip);
  if (is_first) window_ = reference_ = pipe_.bytes();
  round_trip_ = ack.round_trip;
}

bool Hpcc::measure_load(Hops hops) {
  double busiest = -1;
  Duration span{};
  for (const wire::Hop& hop : hops) {
    const auto interval = history_.advance(hop);
    if (!interval) continue;
    const double load =
        interval->sent.bits_per_second() / hop.rate.bits_per_second() +
        pipe_.excess(interval->standing_queue) / hop.rate.bytes_in(pipe_.round_trip());
    if (load > busiest) {
      busiest = load;
      span = interval->length;
    }
  }
  if (busiest < 0) return false;
  load_ += (busiest - load_) * std::min(ratio(span, pipe_.round_trip()), 1.0);
  return true;
}

void Hpcc::on_telemetry(Hops hops, Instant now) {
  if (!measure_load(hops)) return;
  const double target = parameters_.utilisation;
  const double increase =
      parameters_.increase.value_or(pipe_.bytes() * (1 - target) / flows_planned_for);
  const bool is_scaled = load_ >= target || stage_ >= parameters_.max_stage;
  const double wanted = is_scaled ? reference_ * target / std::max(load_, 1e-3) : reference_;
  window_ = std::clamp(wanted + increase, min_hpcc_window * pipe_.packet(), pipe_.bytes());

  if (now - committed_at_ < std::max(round_trip_, pipe_.round_trip())) return;
  committed_at_ = now;
  reference_ = window_;
  stage_ = is_scaled ? 0 : stage_ + 1;
}

}  // namespace spindrift::congestion
