// One epoch of a channel: both halves, and the frames that they send. A restart discards it whole.
#pragma once

#include <memory>

#include "congestion/pacer.hpp"
#include "spray/context.hpp"
#include "spray/flow.hpp"
#include "spray/reassembly.hpp"
#include "spray/scoreboard.hpp"
#include "spray/surveyor.hpp"
#include "spray/watchdog.hpp"
#include "wire/greeting.hpp"

namespace spindrift::spray {

/// A frame that has passed its checks.
struct Arrival {
  const wire::Frame& frame;
  const wire::Packet& buffer;
  wire::ByteView hop_records{};  // that were taken out of it
};

class Connection : Pinned {
 public:
  Connection(Context& context, const wire::FrameTemplate& route, const wire::Greeting& peer,
             wire::Epoch epoch, Reassembly::Sink& sink);

  /// What the window, the pacer and the budget allow, less what flows have already been promised.
  congestion::Allowance allowance(congestion::Allowance promised) const;
  void on_spent(Bytes bytes) { pacer_.spend(bytes); }

  /// `packet` is a standard RC packet from its BTH on.
  void send(Flow& flow, wire::Qpn source, wire::Packet packet, Bytes charge, Instant now);
  /// For delivery on arrival. Only a packet with a flow can be withdrawn.
  Sequence send_unordered(Flow* flow, wire::Qpn source, wire::Packet packet, Bytes charge,
                          Instant now);
  /// Probes until the peer answers, or is given up.
  void ask_for_an_answer(Instant now);
  /// What the oldest loss needs in order to be resent.
  congestion::Demand resend_demand();
  void resend(congestion::Allowance& allowance, Instant now);

  void on_packet(const wire::ChannelPacket& packet, const Arrival& arrival, Instant now);
  /// Acts on the burst's feedback and on the time, before anything is pulled.
  void begin_sending(Instant now);
  /// Sends the SACK and the probes that are due.
  void end_burst(bool has_data_waiting, Instant now);
  Instant deadline() const;

  Scoreboard& scoreboard() { return scoreboard_; }
  Reassembly& reassembly() { return reassembly_; }
  const Watchdog& watchdog() const { return watchdog_; }
  const Paths& paths() const { return paths_; }
  const congestion::Controller& controller() const { return *controller_; }

 private:
  wire::ChannelHeader header(Instant now);
  wire::ChannelHeader header_for(Sequence sequence, const SentPacket& packet, Instant now);
  void add(const Flow* flow, std::uint64_t order, wire::Qpn source, wire::Packet packet,
           Bytes charge, Instant now);
  void on_probe_answer(wire::ChannelSerial number, const wire::SackView& sack, Instant now);
  void send_sack(std::optional<wire::ChannelSerial> probe, wire::ByteView hop_records, Instant now);
  void send_probe(Probe probe, Instant now);
  void send_data(wire::Packet& packet, Sequence sequence, PathIndex path, Instant now);
  void survey(bool has_data_waiting, Instant now);
  void fall_back();
  void transmit(wire::Packet& packet, PathIndex path);
  Instant probe_deadline() const;

  Context& context_;
  const wire::FrameTemplate& route_;
  wire::ChannelId peer_channel_;
  wire::Epoch epoch_;
  std::size_t opening_pad_;

  std::unique_ptr<congestion::Controller> controller_;
  Paths paths_;
  Scoreboard scoreboard_;
  Reassembly reassembly_;
  Watchdog watchdog_;
  congestion::Pacer pacer_;
  std::unique_ptr<Surveyor> surveyor_;
  int opening_probes_ = 0;
  bool owes_opening_probe_ = true;
};

}  // namespace spindrift::spray
