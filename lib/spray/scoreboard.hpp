// The sending half of a channel: what is in flight, what has arrived, and what is lost.
//
// A packet is called lost only on evidence: something sent after it has been answered. Silence
// alone never causes a resend. A resent packet's acknowledgement could be for either copy, so it
// is not evidence.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <queue>
#include <vector>

#include "base/ring_deque.hpp"
#include "congestion/controller.hpp"
#include "spray/budget.hpp"
#include "spray/counters.hpp"
#include "spray/paths.hpp"
#include "spray/probe.hpp"
#include "spray/reorder_margin.hpp"
#include "spray/round_trip.hpp"
#include "spray/sequence.hpp"
#include "wire/channel_header.hpp"

namespace spindrift::spray {

class Flow;

struct SentPacket {
  enum class State : std::uint8_t { in_flight, lost, acknowledged };

  wire::Packet frame{};  // none for a tombstone, or once acknowledged
  const Flow* flow = nullptr;
  Bytes charge = 0;  // 0 if exempt from the window
  wire::Psn psn{};
  wire::Qpn source{};
  std::uint16_t order = 0;

  Transmission transmission{};
  Instant sent_at{};
  Instant overtaken_at = never;
  PathIndex path = 0;
  std::uint8_t sends = 0;
  State state = State::lost;
  bool marked = false;
};

class Scoreboard : Pinned {
 public:
  /// Until it has measured, it goes by the link.
  Scoreboard(Paths& paths, congestion::Controller& controller, const congestion::Link& link,
             Budget& retained, Counters& counters);
  void set_controller(congestion::Controller& controller) { controller_ = &controller; }

  Sequence cumulative() const { return cumulative_; }
  Sequence next() const { return cumulative_ + packets_.size(); }
  SentPacket& at(Sequence sequence) { return packets_[sequence - cumulative_]; }

  /// How many more packets may be added.
  std::size_t room() const;
  Bytes bytes_in_flight() const { return bytes_in_flight_; }
  bool has_packets_in_flight() const { return packets_in_flight_ > 0; }
  const RoundTrip& round_trip() const { return round_trip_; }

  /// Takes the number next(). Fill it in, and follow it with on_sent().
  SentPacket& add();
  void on_sent(Sequence sequence, PathIndex path, Instant now);
  Transmission on_probe_sent(Probe probe, Instant now);
  /// The oldest loss that has not been resent.
  std::optional<Sequence> next_lost();

  enum class News : std::uint8_t { invalid, none, progress };
  News on_feedback(const wire::ChannelHeader& header, const wire::SackView& sack, Instant now);
  /// Call after valid feedback that answers a probe. Gives nothing if none such is outstanding.
  std::optional<Probe> on_probe_answer(wire::ChannelSerial number, Instant now);
  /// Call after a burst of feedback, and at loss_deadline().
  void detect_losses(Instant now);
  Instant loss_deadline() const { return loss_deadline_; }

  /// Turns the flow's packets into tombstones.
  void withdraw(const Flow& flow);
  /// Lets the flow's packets go on without it.
  void disown(const Flow& flow);
  /// Whether the channel is still at work on this packet of the flow, with some hope.
  bool is_carrying(const Flow& flow, wire::Psn psn) const;

 private:
  struct Flight {
    Sequence sequence;
    Transmission transmission;
  };
  struct Tally {
    congestion::Acknowledgement ack;
    Transmission newest{};
    bool any = false;
  };
  struct SentProbe {
    Transmission transmission{};  // none once it is answered
    Instant sent_at{};
    Probe probe{};
  };

  bool is_valid(Sequence cumulative, const wire::SackView& sack) const;
  void acknowledge(SentPacket& packet, Tally& tally);
  void note_answered(PathIndex path, Transmission transmission);
  void note_needless(std::uint8_t total, Instant now);
  void land(SentPacket& packet, SentPacket::State state);
  void release_frame(SentPacket& packet);
  void withdraw_from_size(Bytes charge);
  SentPacket* still_flying(Flight flight);

  Paths& paths_;
  congestion::Controller* controller_;
  Share retained_;
  Counters& counters_;

  Sequence cumulative_;
  RingDeque<SentPacket> packets_;  // from cumulative_ on
  RingDeque<Flight> flights_;      // in order of transmission, not yet overtaken
  std::vector<Flight> overtaken_;
  // Lowest first: it is the one that others wait for, and the one that a full receiver takes.
  std::priority_queue<Sequence, std::vector<Sequence>, std::greater<>> lost_;
  Bytes bytes_in_flight_ = 0;
  std::size_t packets_in_flight_ = 0;

  Transmission last_transmission_;
  Transmission newest_answered_;
  std::array<Transmission, most_paths> answered_by_path_{};
  RingDeque<SentProbe> probes_;
  RoundTrip round_trip_;
  ReorderMargin margin_;
  std::optional<Sequence> first_flight_end_;
  Instant loss_deadline_ = never;
  std::uint8_t needless_reported_ = 0;
};

}  // namespace spindrift::spray
