// This file shares out the right to send. A port pulls from channels and plain queue pairs, and a
// channel from its queue pairs, both in this way.
#pragma once

#include <cstddef>

#include "base/intrusive_list.hpp"
#include "base/non_movable.hpp"
#include "base/units.hpp"

namespace spindrift::sched {

/// An allowance is what may be sent now. Acknowledgements count as packets but are exempt from the
/// bytes.
struct Allowance {
  Bytes bytes = 0;
  std::size_t packets = 0;

  bool permits_data() const { return bytes > 0 && packets > 0; }
  bool permits_acknowledgement() const { return packets > 0; }
  void spend(Bytes size) {
    bytes -= size;
    --packets;
  }
};

/// A packet costs a window its payload and a nominal size for its headers.
constexpr Bytes charge_for(std::size_t payload) { return static_cast<Bytes>(payload) + 96; }

struct Demand {
  bool acknowledgement = false;
  bool data = false;
};

struct AcknowledgementTurn;
struct DataTurn;

class Source : public Interface, public ListHook<AcknowledgementTurn>, public ListHook<DataTurn> {
 public:
  /// A source does any work that its demand depends on before it is offered, and in produce().
  virtual Demand demand() const = 0;
  /// Sends what the allowance permits, and spends it.
  virtual void produce(Allowance& allowance, Instant now) = 0;
};

/// The scheduler goes round robin over the sources that have something to send, acknowledgements
/// first.
class TxScheduler {
 public:
  explicit TxScheduler(Bytes turn) : turn_(turn) {}

  /// Call it when a source's demand may have risen.
  void offer(Source& source);
  static void withdraw(Source& source);

  Demand demand() const { return {!acknowledging_.empty(), !sending_.empty() && !is_paused_}; }
  void serve(Allowance& allowance, Instant now);
  /// While it is paused, only acknowledgements get turns.
  void set_paused(bool is_paused) { is_paused_ = is_paused; }
  bool is_paused() const { return is_paused_; }

 private:
  bool give_turn(Source& source, Bytes bytes, Allowance& allowance, Instant now);

  Bytes turn_;
  bool is_paused_ = false;
  IntrusiveList<Source, AcknowledgementTurn> acknowledging_;
  IntrusiveList<Source, DataTurn> sending_;
};

}  // namespace spindrift::sched
