// This is uFAB-style sharing, after Wang et al., SIGCOMM 2022; the rules have not been checked
// against the paper. Each sender claims a guaranteed rate, and switches sum the claims and the
// windows on each link. A sender takes the part of the link that its claim is of the sum, scaled up
// by whatever the others leave unused, and down by the queue. Sizes are in bytes.
#pragma once

#include <vector>

#include "congestion/arguments.hpp"
#include "congestion/link_history.hpp"
#include "congestion/pipe.hpp"

namespace spindrift::congestion {

struct UfabParameters {
  std::optional<BitRate> unit{};  // This rate is guaranteed for each unit of weight.
  double utilisation = 0.95;

  void read(Arguments& arguments) {
    arguments.rate("unit", unit);
    arguments.share("utilisation", utilisation);
  }
};

class Ufab final : public Controller {
 public:
  explicit Ufab(const LineProfile& profile, const UfabParameters& parameters = {});

  void on_acknowledgement(const Acknowledgement& ack) override { pipe_.measure(ack.round_trip); }
  void on_telemetry(Hops hops, Instant now) override;
  void set_weight(double weight) override { tenant_guarantee_ = weight * unit_; }
  BitRate claim(std::size_t busy_channels) override;
  bool wants_another_path() const override { return wants_another_path_; }
  bool on_scouted(Hops hops) override;
  Bytes window() const override;
  std::optional<BitRate> pacing_rate() const override { return BitRate{rate_}; }

 private:
  /// The two are averaged alike, so that their ratio is right also while both change.
  struct Use {
    double sent = 0;
    double windows = 0;
  };

  double capacity(const wire::Hop& hop) const {
    return parameters_.utilisation * hop.rate.bits_per_second();
  }
  double share(const wire::Hop& hop) const {
    return guarantee_ / std::max(hop.guarantees.bits_per_second(), guarantee_);
  }
  double rate_on(const wire::Hop& hop);
  void watch_guarantee(Hops hops, Instant now);

  UfabParameters parameters_;
  Pipe pipe_;
  // These are in bits per second. A window is such a rate for one base round trip.
  double unit_;
  double tenant_guarantee_;
  double guarantee_ = tenant_guarantee_;
  double rate_ = guarantee_;

  LinkHistory<std::optional<Use>> history_;
  std::vector<wire::LinkId> path_;
  Instant reported_at_{};
  Instant failing_since_ = never;
  bool wants_another_path_ = false;
};

}  // namespace spindrift::congestion
