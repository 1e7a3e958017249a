// NSCC, Ultra Ethernet's sender-based algorithm, in its form for fabrics that do not trim packets.
// It steers a window by ECN marks and queueing delay together. Sizes are in bytes.
//
// NSCC stops at a window of one packet. This one goes on below that and paces, as Swift does, so
// that an incast may have more senders than the path holds packets.
#pragma once

#include "congestion/controller.hpp"

namespace spindrift::congestion {

class Nscc final : public Controller {
 public:
  explicit Nscc(const Link& link);

  void on_acknowledgement(const Acknowledgement& received) override;
  void on_loss(Bytes size, Instant now) override;
  void on_timeout(Instant now) override;
  void on_congestion_notice(Instant /*now*/) override { was_notified_ = true; }
  Bytes window() const override { return static_cast<Bytes>(window_); }
  std::optional<BitRate> pacing_rate() const override;

 private:
  void scale_to(Duration round_trip);
  bool quick_adapt(const Acknowledgement& ack, Duration delay);
  void increase(double bytes, Duration delay);
  void decrease(Instant now);
  void apply_increase(const Acknowledgement& ack);
  void set_window(double bytes);

  Link link_;
  double packet_;

  Duration least_seen_ = Duration::max();
  Duration latest_{};
  Duration base_{};  // also the target for queueing delay
  double scale_ = 0;
  double max_window_ = 0;
  double window_ = 0;

  Duration average_delay_{};
  double pending_increase_ = 0;
  double uncongested_run_ = 0;
  Bytes acked_since_increase_ = 0;
  Instant last_increase_{};
  Instant last_fairness_step_{};
  Instant last_decrease_{};
  Instant last_loss_cut_{};

  Instant period_end_{};
  Bytes acked_in_period_ = 0;
  Bytes marks_to_ignore_ = 0;
  bool quick_adapt_armed_ = false;
  bool was_notified_ = false;  // a CNP marks the next acknowledgement
};

}  // namespace spindrift::congestion
