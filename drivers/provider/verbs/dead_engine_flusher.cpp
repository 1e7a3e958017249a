#include "provider/verbs/dead_engine_flusher.hpp"

#include <algorithm>
#include <map>

namespace spindrift::verbs {

void DeadEngineFlusher::CompletionQueue::set_rings(std::byte* memory, std::uint32_t entries,
                                                   std::size_t cores) {
  const abi::RingShape shape = abi::completion_ring_shape(entries);
  rings.clear();
  while (rings.size() < cores) rings.emplace_back(shape.for_core(memory, rings.size()), shape);
}

void DeadEngineFlusher::add(CompletionQueue& queue) {
  const std::lock_guard lock{mutex_};
  completion_queues_.push_back(queue);
}

void DeadEngineFlusher::add(QueuePair& qp) {
  const std::lock_guard lock{mutex_};
  qps_.push_back(qp);
  if (qp.sends) ++qp.sends->completions->users;
  if (qp.receives) ++qp.receives->completions->users;
}

void DeadEngineFlusher::add_user(CompletionQueue& queue, int change) {
  const std::lock_guard lock{mutex_};
  queue.users += change;
}

void DeadEngineFlusher::remove(CompletionQueue& queue) {
  const std::lock_guard lock{mutex_};
  IntrusiveList<CompletionQueue>::remove(queue);
}

void DeadEngineFlusher::remove(QueuePair& qp) {
  const std::lock_guard lock{mutex_};
  IntrusiveList<QueuePair>::remove(qp);
  if (qp.sends) --qp.sends->completions->users;
  if (qp.receives) --qp.receives->completions->users;
}

void DeadEngineFlusher::begin() {
  std::map<std::uint32_t, QueuePair*> by_number;
  qps_.for_each([&](QueuePair& each) { by_number[each.number] = &each; });
  completion_queues_.for_each([&](CompletionQueue& queue) {
    for (abi::AbandonedRing& ring : queue.rings) {
      while (const abi::CompletionEntry* entry = ring.publish_next()) {
        const auto found = by_number.find(entry->completion.qp_num);
        if (found == by_number.end()) continue;
        const bool is_receive = (entry->completion.opcode & IBV_WC_RECV) != 0;
        if (auto& work = is_receive ? found->second->receives : found->second->sends)
          work->ring.retire(entry->origin);
      }
    }
  });
  qps_.for_each([](QueuePair& each) {
    if (each.sends) each.sends->ring.finish_standing_in();
  });
  has_begun_ = true;
}

void DeadEngineFlusher::flush() {
  const std::lock_guard lock{mutex_};
  if (!has_begun_) begin();
  qps_.for_each([](QueuePair& each) {
    ibv_wc flushed{};
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    flushed.qp_num = each.number;
    for (std::optional<WorkQueue>* work : {&each.sends, &each.receives}) {
      flushed.opcode = work == &each.sends ? IBV_WC_SEND : IBV_WC_RECV;
      if (*work) (*work)->ring.flush_into((*work)->completions->rings[each.core], flushed);
    }
  });
}

ibv_cq* DeadEngineFlusher::take_completion_event(int channel) {
  const std::lock_guard lock{mutex_};
  for (auto* each = completion_queues_.front(); each != nullptr;
       each = completion_queues_.after(*each)) {
    if (each->channel == channel &&
        !std::ranges::all_of(each->rings, &abi::AbandonedRing::is_empty) &&
        each->is_owed_event.exchange(false)) {
      ibv_cq& cq = *each->exposed;
      ::pthread_mutex_lock(&cq.mutex);
      each->events_to_acknowledge =
          std::max(each->events_to_acknowledge, cq.comp_events_completed) + 1;
      ::pthread_mutex_unlock(&cq.mutex);
      return &cq;
    }
  }
  return nullptr;
}

bool DeadEngineFlusher::is_in_use(const CompletionQueue& queue) {
  const std::lock_guard lock{mutex_};
  return queue.users > 0;
}

}  // namespace spindrift::verbs
