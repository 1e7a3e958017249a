#include "provider/verbs/credit_index.hpp"

#include "provider/verbs/errors.hpp"

namespace spindrift::verbs {

void CreditIndex::add(Entry& entry) {
  const std::lock_guard lock{mutex_};
  added_.push_back(entry);
  has_added_ = true;
}

void CreditIndex::remove(Entry& entry) {
  const std::lock_guard lock{mutex_};
  IntrusiveList<Entry>::remove(entry);
  if (known_.find(entry.key) == &entry) known_.erase(entry.key);
}

const CreditIndex::Entry* CreditIndex::find_elsewhere(const abi::CompletionEntry& polled,
                                                      bool is_receive) {
  const std::uint32_t number = polled.completion.qp_num;
  const std::uint32_t xrc_key = is_receive ? key_of_xrc_queue(polled.origin.xrc_queue()) : number;
  if (has_added_) {
    const std::lock_guard lock{mutex_};
    errno_of([&] {
      for (; !added_.empty(); added_.pop_front())
        known_.insert(added_.front()->key, *added_.front());
      has_added_ = false;
    });
    // Without memory, some are still there.
    for (const Entry* each = added_.front(); each != nullptr; each = added_.after(*each)) {
      if (each->key == number || each->key == xrc_key) return each;
    }
    if (const Entry* found = known_.find(number)) return found;
  }
  return known_.find(xrc_key);
}

}  // namespace spindrift::verbs
