#include "sched/tx_scheduler.hpp"

#include <algorithm>

namespace spindrift::sched {

void TxScheduler::offer(Source& source) {
  const Demand demand = source.demand();
  if (demand.acknowledgement) acknowledging_.push_back(source);
  if (demand.data) sending_.push_back(source);
}

void TxScheduler::withdraw(Source& source) {
  IntrusiveList<Source, AcknowledgementTurn>::remove(source);
  IntrusiveList<Source, DataTurn>::remove(source);
}

void TxScheduler::serve(Allowance& allowance, Instant now) {
  // A source that wants a turn and cannot use it has found no buffer; nor would the next.
  while (allowance.permits_acknowledgement() && !acknowledging_.empty()) {
    Source& source = *acknowledging_.pop_front();
    if (!give_turn(source, 0, allowance, now) && source.demand().acknowledgement) return;
  }
  while (allowance.permits_data() && !sending_.empty() && !is_paused_) {
    Source& source = *sending_.pop_front();
    // Among many sources, the next has long left the cache and the TLB.
    __builtin_prefetch(sending_.front());
    const Bytes bytes = std::min(turn_, allowance.bytes);
    if (!give_turn(source, bytes, allowance, now) && source.demand().data) return;
  }
}

bool TxScheduler::give_turn(Source& source, Bytes bytes, Allowance& allowance, Instant now) {
  Allowance turn{bytes, allowance.packets};
  source.produce(turn, now);
  const bool sent = turn.packets != allowance.packets;
  allowance = {allowance.bytes - (bytes - turn.bytes), turn.packets};
  offer(source);
  return sent;
}

}  // namespace spindrift::sched
