// This does no congestion control. It is for a fabric that PFC keeps lossless, and is a baseline.
#pragma once

#include "congestion/arguments.hpp"
#include "congestion/controller.hpp"

namespace spindrift::congestion {

struct NoneParameters {
  std::optional<double> window{};
  std::optional<BitRate> rate{};

  void read(Arguments& arguments) {
    arguments.size("window", window);
    arguments.rate("rate", rate);
  }
};

class None final : public Controller {
 public:
  explicit None(const LineProfile& /*profile*/, const NoneParameters& parameters = {})
      : parameters_(parameters) {}

  void on_acknowledgement(const Acknowledgement& /*ack*/) override {}
  Bytes window() const override { return static_cast<Bytes>(parameters_.window.value_or(0x1p30)); }
  std::optional<BitRate> pacing_rate() const override { return parameters_.rate; }

 private:
  NoneParameters parameters_;
};

}  // namespace spindrift::congestion
