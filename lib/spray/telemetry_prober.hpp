// The prober serves an algorithm that needs telemetry. It says when to send which probe, passes the
// answers on, and notices if the fabric gives nothing.
#pragma once

#include <optional>

#include "spray/context.hpp"
#include "spray/probe.hpp"
#include "spray/sequence.hpp"
#include "wire/channel_header.hpp"

namespace spindrift::spray {

class TelemetryProber : NonMovable {
 public:
  TelemetryProber(Context& context, congestion::Controller& controller, Paths& paths)
      : context_(context), controller_(controller), paths_(paths) {}
  ~TelemetryProber() { set_busy(false); }

  void on_data_sent(PathIndex path, std::size_t packets) {
    data_path_ = path;
    unsampled_ += packets;
  }

  struct Situation {
    Instant now;
    Duration round_trip;
    Sequence cumulative;
    bool has_work;
  };
  /// Call it after each burst, until it gives none.
  std::optional<Probe> poll(const Situation& situation);
  Instant deadline() const { return idle_at_; }
  wire::Claim claim_for(const Probe& probe, wire::Epoch epoch);

  void on_answer(const Probe& probe, wire::ByteView hop_records, Instant now);
  bool has_given_up() const { return doubt_ >= max_doubt; }

 private:
  static constexpr int max_doubt = 64;

  std::optional<Probe> poll_withdrawal(const Situation& situation);
  void set_busy(bool is_busy);

  Context& context_;
  congestion::Controller& controller_;
  Paths& paths_;

  PathIndex data_path_ = 0;
  std::size_t unsampled_ = 0;  // So many packets have gone since the last report was asked for.
  Instant sampled_at_{};
  Sequence cumulative_at_sample_;
  Instant next_scout_{};
  std::optional<PathIndex> claimed_on_;
  Instant idle_at_ = never;
  bool is_busy_ = false;
  int doubt_ = 0;
};

}  // namespace spindrift::spray
