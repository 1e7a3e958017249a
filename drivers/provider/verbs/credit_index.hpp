// Finds the work queue that a completion is of, so that polling it can free its slot.
#pragma once

#include <atomic>
#include <mutex>

#include "abi/entries.hpp"
#include "base/flat_index.hpp"
#include "base/intrusive_list.hpp"
#include "client/credits.hpp"

namespace spindrift::verbs {

/// One completion queue's. Only add() may be called without that queue's lock: a program may make a
/// queue pair in the middle of a poll, or beside a thread that polls with no lock.
class CreditIndex {
 public:
  /// Those of a queue pair's or an XRC queue's credits that this completion queue returns.
  struct Entry : ListHook<> {
    std::uint32_t key = 0;
    client::Credits* sends = nullptr;
    client::Credits* receives = nullptr;
    bool sends_are_in_order = true;
  };

  /// A queue pair's key is its number.
  static std::uint32_t key_of_xrc_queue(std::uint32_t number) { return number | 1U << 31; }

  void add(Entry& entry);
  void remove(Entry& entry);

  void on_polled(const abi::CompletionEntry& polled) {
    const bool is_receive = (polled.completion.opcode & IBV_WC_RECV) != 0;
    const Entry* entry = known_.find(polled.completion.qp_num);
    if (entry == nullptr) entry = find_elsewhere(polled, is_receive);
    if (entry == nullptr) return;
    client::Credits* credits = is_receive ? entry->receives : entry->sends;
    if (credits == nullptr) return;
    if (!is_receive && entry->sends_are_in_order)
      return credits->return_through(polled.origin.oldest);
    credits->return_one();
  }

 private:
  const Entry* find_elsewhere(const abi::CompletionEntry& polled, bool is_receive);

  FlatIndex<std::uint32_t, Entry> known_;
  std::mutex mutex_;
  IntrusiveList<Entry> added_;  // and not yet known
  std::atomic<bool> has_added_ = false;
};

}  // namespace spindrift::verbs
