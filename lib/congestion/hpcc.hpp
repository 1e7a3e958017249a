// In HPCC (Li et al., SIGCOMM 2019), switches report each link's queue and bytes sent, and the
// window is set so that the busiest runs just under its rate. Sizes are in bytes.
//
// The paper has a report on every packet. Here they come on probes, a few in each round trip.
#pragma once

#include <variant>

#include "congestion/arguments.hpp"
#include "congestion/link_history.hpp"
#include "congestion/pipe.hpp"

namespace spindrift::congestion {

struct HpccParameters {
  double utilisation = 0.95;
  std::optional<double> increase{};
  double max_stage = 0;

  void read(Arguments& arguments) {
    arguments.share("utilisation", utilisation);
    arguments.size("increase", increase);
    arguments.number("max_stage", max_stage, 0, 100);
  }
};

class Hpcc final : public Controller {
 public:
  explicit Hpcc(const LineProfile& profile, const HpccParameters& parameters = {})
      : parameters_(parameters), pipe_(profile) {}

  void on_acknowledgement(const Acknowledgement& ack) override;
  void on_telemetry(Hops hops, Instant now) override;
  Bytes window() const override { return static_cast<Bytes>(window_); }
  std::optional<BitRate> pacing_rate() const override { return pipe_.spread(window_); }

 private:
  bool measure_load(Hops hops);

  HpccParameters parameters_;
  Pipe pipe_;
  LinkHistory<std::monostate> history_;
  double load_ = 1;
  double window_ = pipe_.bytes();
  double reference_ = window_;  // It changes once a round trip, so that no report counts twice.
  int stage_ = 0;
  Instant committed_at_{};
  Duration round_trip_{};
};

}  // namespace spindrift::congestion
