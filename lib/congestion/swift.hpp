// Swift (Kumar et al., SIGCOMM 2020) uses additive increase and multiplicative decrease around a
// target for the delay. One window answers to the fabric and one to the receiving host, and the
// smaller holds. Windows are in packets, and go far below one.
//
// The paper adds to the target for each hop. Here it follows the measured base round trip.
#pragma once

#include "congestion/arguments.hpp"
#include "congestion/pipe.hpp"

namespace spindrift::congestion {

struct SwiftParameters {
  std::optional<Duration> target{};
  std::optional<Duration> host_target{};
  double scaling_range = 5;  // It is in multiples of the target.
  std::optional<double> increase{};
  double decrease = 0.8;
  double max_decrease = 0.5;
  double min_window = 0.001;  // It is in packets.
  double max_window = 2;      // It is in bandwidth-delay products.

  void read(Arguments& arguments) {
    arguments.time("target", target);
    arguments.time("host_target", host_target);
    arguments.number("scaling_range", scaling_range, 0, 100);
    arguments.size("increase", increase);
    arguments.share("decrease", decrease);
    arguments.share("max_decrease", max_decrease);
    arguments.number("min_window", min_window, 0.001, 1);
    arguments.number("max_window", max_window, 1, 1000);
  }
};

class Swift final : public Controller {
 public:
  explicit Swift(const LineProfile& profile, const SwiftParameters& parameters = {})
      : parameters_(parameters), pipe_(profile), round_trip_(pipe_.round_trip()) {
    start();
  }

  void on_acknowledgement(const Acknowledgement& ack) override;
  void on_loss(Bytes size, Instant now) override;
  void on_timeout(Instant now) override;
  Bytes window() const override;
  std::optional<BitRate> pacing_rate() const override;

 private:
  struct Window {
    double packets = 0;
    Instant last_cut{};
  };

  void start();
  double packets() const { return std::min(fabric_.packets, host_.packets); }
  double step() const { return parameters_.increase.value_or(pipe_.step()) / pipe_.packet(); }
  Duration fabric_target() const;
  void steer(Window& window, Duration delay, Duration target, const Acknowledgement& ack) const;
  void cut(Window& window, double factor, Instant now) const;
  double bounded(double packets) const;

  SwiftParameters parameters_;
  Pipe pipe_;
  Window fabric_;
  Window host_;
  Duration round_trip_;
  Instant sampled_at_{};
  Duration host_delay_{};
  int timeouts_ = 0;
};

}  // namespace spindrift::congestion
