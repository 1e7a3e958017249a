// In DCTCP (RFC 8257), the window is cut in proportion to the share of bytes that were marked.
// Sizes are in bytes.
//
// It starts with a full pipe, as RDMA senders do, and has no slow start.
#pragma once

#include "congestion/arguments.hpp"
#include "congestion/pipe.hpp"

namespace spindrift::congestion {

struct DctcpParameters {
  double gain = 1.0 / 16;
  std::optional<double> increase{};  // The window grows by this each round trip.
  double max_window = 2;             // It is in bandwidth-delay products.

  void read(Arguments& arguments) {
    arguments.share("gain", gain);
    arguments.size("increase", increase);
    arguments.number("max_window", max_window, 1, 1000);
  }
};

class Dctcp final : public Controller {
 public:
  explicit Dctcp(const LineProfile& profile, const DctcpParameters& parameters = {})
      : parameters_(parameters), pipe_(profile) {}

  void on_acknowledgement(const Acknowledgement& ack) override;
  void on_loss(Bytes size, Instant now) override;
  void on_timeout(Instant /*now*/) override { set_window(pipe_.packet()); }
  void on_congestion_notice(Instant /*now*/) override { was_notified_ = true; }
  Bytes window() const override { return static_cast<Bytes>(window_); }
  std::optional<BitRate> pacing_rate() const override { return {}; }

 private:
  void observe(Bytes acked, Bytes marked);
  void cut(double factor);
  void set_window(double bytes);

  DctcpParameters parameters_;
  Pipe pipe_;
  double window_ = pipe_.bytes();
  double alpha_ = 1;
  // These count within the present window of data.
  Bytes acked_ = 0;
  Bytes marked_ = 0;
  double before_cut_ = 0;      // So many bytes were sent before the latest cut, and are still out.
  bool was_notified_ = false;  // A CNP marks the next acknowledgement.
};

}  // namespace spindrift::congestion
