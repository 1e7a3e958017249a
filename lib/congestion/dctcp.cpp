#include "congestion/dctcp.hpp"

#include <utility>

namespace spindrift::congestion {

void Dctcp::on_acknowledgement(const Acknowledgement& ack) {
  const bool is_first = !pipe_.min_seen();
  if (pipe_.measure(ack.round_trip)) set_window(is_first ? pipe_.bytes() : window_);
  const Bytes marked = std::exchange(was_notified_, false) ? ack.bytes : ack.marked_bytes;
  observe(ack.bytes, marked);

  const auto bytes = static_cast<double>(ack.bytes);
  if (before_cut_ > 0) {
    before_cut_ -= bytes;
  } else if (marked > 0) {
    cut(1 - alpha_ / 2);
    before_cut_ = static_cast<double>(ack.in_flight);
  } else if (ack.window_limited) {
    set_window(window_ + parameters_.increase.value_or(pipe_.step()) * bytes / window_);
  }
}

void Dctcp::observe(Bytes acked, Bytes marked) {
  acked_ += acked;
  marked_ += marked;
  if (acked_ < window()) return;
  const double share = static_cast<double>(marked_) / static_cast<double>(acked_);
  alpha_ += parameters_.gain * (share - alpha_);
  acked_ = marked_ = 0;
}

void Dctcp::on_loss(Bytes size, Instant /*now*/) {
  if (before_cut_ <= 0) cut(0.5);
  before_cut_ -= static_cast<double>(size);
}

void Dctcp::cut(double factor) {
  before_cut_ = window_;
  set_window(window_ * factor);
}

void Dctcp::set_window(double bytes) {
  window_ = std::clamp(bytes, pipe_.packet(), parameters_.max_window * pipe_.bytes());
}

}  // namespace spindrift::congestion
