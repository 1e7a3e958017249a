// In TIMELY (Mittal et al., SIGCOMM 2015), the rate follows the gradient of the round trip, between
// two thresholds.
//
// The paper takes a sample for each segment, and leaves it to PFC to prevent loss. This takes one
// for each base round trip at most, has a window, and halves its rate on a loss. It divides a
// change by the time that it took, not by the base round trip, or a slow flow would see steeper
// gradients than a fast one and stay slow.
#pragma once

#include "congestion/arguments.hpp"
#include "congestion/pipe.hpp"

namespace spindrift::congestion {

struct TimelyParameters {
  std::optional<Duration> low{};
  std::optional<Duration> high{};
  std::optional<BitRate> increase{};
  double decrease = 0.8;
  double gain = 0.875;
  double max_window = 2;  // It is in bandwidth-delay products.

  void read(Arguments& arguments) {
    arguments.time("low", low);
    arguments.time("high", high);
    arguments.rate("increase", increase);
    arguments.share("decrease", decrease);
    arguments.share("gain", gain);
    arguments.number("max_window", max_window, 1, 1000);
  }
};

class Timely final : public Controller {
 public:
  explicit Timely(const LineProfile& profile, const TimelyParameters& parameters = {})
      : parameters_(parameters), pipe_(profile) {}

  void on_acknowledgement(const Acknowledgement& ack) override;
  void on_loss(Bytes size, Instant now) override;
  void on_sent(Bytes size) override { sent_ += size; }
  Bytes window() const override {
    return static_cast<Bytes>(parameters_.max_window * pipe_.bytes());
  }
  std::optional<BitRate> pacing_rate() const override;

 private:
  double next_rate(Duration round_trip, Duration elapsed);
  double step() const;
  void set_rate(double bits_per_second);

  TimelyParameters parameters_;
  Pipe pipe_;
  double rate_ = pipe_.rate().bits_per_second();
  std::optional<Duration> previous_;
  double gradient_ = 0;
  int falling_samples_ = 0;
  Instant sampled_at_{};
  Bytes sent_ = 0;  // So many bytes have been sent since then.
  Instant last_loss_cut_{};
};

}  // namespace spindrift::congestion
