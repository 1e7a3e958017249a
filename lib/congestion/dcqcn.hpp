// DCQCN is the rate control of RoCE adapters (Zhu et al., SIGCOMM 2015). A CNP cuts the rate, and
// time and bytes without one bring it back. On a channel, an echoed mark counts as a CNP.
//
// The paper leaves it to PFC to stop a sender that has not heard yet. Here a window does that.
#pragma once

#include "congestion/arguments.hpp"
#include "congestion/pipe.hpp"

namespace spindrift::congestion {

struct DcqcnParameters {
  double gain = 1.0 / 256;
  std::optional<Duration> cut_interval{};
  std::optional<Duration> timer{};
  std::optional<double> byte_counter{};
  double fast_recovery = 5;
  std::optional<BitRate> increase{};
  std::optional<BitRate> hyper_increase{};
  std::optional<double> window{};

  void read(Arguments& arguments) {
    arguments.share("gain", gain);
    arguments.time("cut_interval", cut_interval);
    arguments.time("timer", timer);
    arguments.size("byte_counter", byte_counter);
    arguments.number("fast_recovery", fast_recovery, 0, 100);
    arguments.rate("increase", increase);
    arguments.rate("hyper_increase", hyper_increase);
    arguments.size("window", window);
  }
};

class Dcqcn final : public Controller {
 public:
  explicit Dcqcn(const LineProfile& profile, const DcqcnParameters& parameters = {})
      : parameters_(parameters), profile_(profile), pipe_(profile) {}

  void on_acknowledgement(const Acknowledgement& ack) override;
  void on_congestion_notice(Instant now) override;
  void on_sent(Bytes size) override;
  void on_time(Instant now) override;
  Bytes window() const override;
  std::optional<BitRate> pacing_rate() const override;

 private:
  bool is_limited() const { return current_ < 1; }
  Duration stretched(Duration published) const;
  Duration period() const;
  double share_of_link(const std::optional<BitRate>& rate, double otherwise) const;
  void increase();

  DcqcnParameters parameters_;
  LineProfile profile_;
  Pipe pipe_;

  // These rates are shares of the link's rate.
  double current_ = 1;
  double target_ = 1;
  double alpha_ = 1;
  Instant last_cut_ = never;
  Instant next_timer_ = never;
  Bytes counted_ = 0;
  int timer_stage_ = 0;
  int byte_stage_ = 0;
};

}  // namespace spindrift::congestion
