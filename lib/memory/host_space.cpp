#include "memory/host_space.hpp"

#include <utility>

namespace spindrift::memory {

using Direction = Transfer::Direction;

/// One page may be pinned at two I/O addresses, so a fetch and a store are never under way
/// together, whatever they name.
bool HostSpace::must_wait(const Begun& next) {
  for (std::size_t index = 0; index < count_; ++index) {
    const Begun& earlier = begun(index);
    const bool overlaps =
        earlier.range.start < next.range.end && next.range.start < earlier.range.end;
    if (!transfers_.has_ended(earlier.number) &&
        (earlier.is_store != next.is_store || earlier.announces || (next.is_store && overlaps)))
      return true;
  }
  return false;
}

HostSpace::Verdict HostSpace::begin_atomic(const Copy& copy, Begun& next) {
  if (!atomic_fetch_) {
    void* original = &static_cast<transport::AtomicOperands*>(copy.local)->original;
    const Verdict verdict =
        transfers_.submit({copy.address, original, copy.length, Direction::fetch, true});
    if (verdict != Verdict::accepted) return verdict;
    atomic_fetch_ = transfers_.latest();
  }
  if (!transfers_.has_ended(*atomic_fetch_)) return Verdict::later;
  Verdict verdict = Verdict::accepted;
  if (const auto result = atomic_result(copy)) {
    next.word = *result;
    verdict = transfers_.submit({copy.address, &next.word, copy.length, Direction::store});
  }
  if (verdict != Verdict::later) atomic_fetch_.reset();
  return verdict;
}

HostSpace::Verdict HostSpace::begin(const Copy& copy) {
  using enum Copy::Kind;
  Begun& next = begun(count_);
  next = {0,
          {copy.address, copy.address + copy.length},
          copy.kind != fetch,
          copy.kind != fetch && copy.kind != store,
          copy.word};
  Verdict verdict = Verdict::accepted;
  if (copy.kind == fetch_add || copy.kind == compare_swap) {
    verdict = begin_atomic(copy, next);
  } else if (copy.length > 0) {
    // Later transfers may pass a fenced one, so only those that announce can leave it to a fence.
    if (!next.announces && must_wait(next)) return Verdict::later;
    verdict = transfers_.submit({copy.address, copy.local != nullptr ? copy.local : &next.word,
                                 copy.length, next.is_store ? Direction::store : Direction::fetch,
                                 next.announces});
  }
  if (verdict != Verdict::accepted) return verdict;
  next.number = transfers_.latest();
  ++count_;
  return verdict;
}

AddressSpace::Progress HostSpace::copy(std::span<const Copy> batch) {
  std::size_t finished = 0;
  for (bool has_moved = true; has_moved;) {
    while (!is_refused_ && count_ < window && finished + count_ < batch.size()) {
      const Verdict verdict = begin(batch[finished + count_]);
      is_refused_ = verdict == Verdict::refused;
      if (verdict != Verdict::accepted) break;
    }
    has_moved = transfers_.poll();
    for (; count_ > 0 && transfers_.has_ended(begun(0).number); ++first_, --count_, ++finished)
      has_moved = true;
  }
  const bool has_faulted = count_ == 0 && std::exchange(is_refused_, false);
  return {finished, has_faulted ? Progress::Stop::fault : Progress::Stop::none};
}

}  // namespace spindrift::memory
