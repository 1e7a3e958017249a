// DCQCN, the rate control of RoCE adapters (Zhu et al., SIGCOMM 2015). A CNP cuts the rate, and
// time and bytes without one bring it back. On a channel, an echoed mark counts as a CNP.
//
// The paper leaves it to PFC to stop a sender that has not heard yet. Here a window does that.
#pragma once

#include "congestion/controller.hpp"

namespace spindrift::congestion {

class Dcqcn final : public Controller {
 public:
  explicit Dcqcn(const Link& link);

  void on_acknowledgement(const Acknowledgement& ack) override;
  void on_loss(Bytes /*size*/, Instant /*now*/) override {}
  void on_timeout(Instant /*now*/) override {}
  void on_congestion_notice(Instant now) override;
  void on_sent(Bytes size) override;
  void on_time(Instant now) override;
  Bytes window() const override;
  std::optional<BitRate> pacing_rate() const override;

 private:
  bool is_limited() const { return current_ < 1; }
  void increase();

  Link link_;
  Duration least_seen_ = Duration::max();

  // As shares of the link's rate.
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
