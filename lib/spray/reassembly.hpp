// The receiving half of a channel: drops duplicates and restores each flow's order.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/ring_deque.hpp"
#include "spray/budget.hpp"
#include "spray/counters.hpp"
#include "spray/sequence.hpp"
#include "wire/channel_header.hpp"

namespace spindrift::spray {

class Reassembly : Pinned {
 public:
  class Sink : public Interface {
   public:
    /// The packet lies in `frame`.
    virtual void deliver(const wire::ChannelPacket& packet, const wire::Packet& frame) = 0;
  };

  Reassembly(Sink& sink, Budget& early, Counters& counters)
      : sink_(sink), early_(early), counters_(counters) {}

  /// Takes a sequenced packet, and delivers it and whatever waited for it if their turn has come.
  void on_packet(const wire::ChannelPacket& packet, const wire::Packet& frame, bool marked,
                 Instant now);
  /// Empties the waiting packets for a queue pair. They keep their place in the order.
  void void_for(wire::Qpn destination);

  /// Fills in the acknowledgement that every packet carries.
  void piggyback(wire::ChannelHeader& header, Instant now);
  /// When a SACK must go, unless another packet has carried the sender's news by then.
  Instant sack_deadline() const { return owes_detail_ ? last_arrival_ : cumulative_due_; }
  /// Appends what a SACK has beyond its header. Call it before piggyback().
  void write_sack(wire::Packet& packet);
  void forgo_sack() {
    cumulative_due_ = never;
    owes_detail_ = false;
  }

 private:
  struct Slot {
    enum class State : std::uint8_t { missing, waiting, delivered };

    wire::Packet frame;
    wire::ByteView body;
    std::uint16_t successor = 0;  // how far ahead a packet waits for this one
    State state = State::missing;
  };

  Slot& slot(Sequence sequence);
  void on_next_packet(const wire::ChannelPacket& packet, const wire::Packet& frame, Instant now);
  bool hold(Sequence sequence, std::uint16_t order, wire::ByteView body, const wire::Packet& frame);
  void deliver_waiting_after(Sequence sequence);
  void release(Slot& slot);

  Sink& sink_;
  Share early_;
  Counters& counters_;

  Sequence cumulative_;
  Sequence reported_;
  RingDeque<Slot> slots_;  // from cumulative_ to the highest arrival
  std::vector<wire::ChannelSerial> marks_;
  Instant last_arrival_{};
  Instant cumulative_due_ = never;
  std::uint8_t needless_ = 0;
  bool owes_detail_ = false;
};

}  // namespace spindrift::spray
