#include "memory/own_space.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace spindrift::memory {
namespace {

/// The operation is atomic only among this engine's own, which is what IBV_ATOMIC_HCA promises.
void execute_atomic(const Copy& atomic, void* target) {
  auto& original = static_cast<transport::AtomicOperands*>(atomic.local)->original;
  std::memcpy(&original, target, sizeof original);
  if (const auto result = atomic_result(atomic)) std::memcpy(target, &*result, sizeof *result);
}

template <class Word>
void store_whole(void* target, const void* bytes) {
  Word word{};
  std::memcpy(&word, bytes, sizeof word);
  std::atomic_ref{*static_cast<Word*>(target)}.store(word, std::memory_order_release);
}

void store_last(std::uint8_t* target, const Copy& copy) {
  // A region may be registered under addresses that are aligned otherwise than its own.
  switch ((copy.address & (copy.length - 1)) == 0 ? copy.length : 0) {
    case 8: return store_whole<std::uint64_t>(target, copy.source());
    case 4: return store_whole<std::uint32_t>(target, copy.source());
    case 2: return store_whole<std::uint16_t>(target, copy.source());
    default:
      std::atomic_thread_fence(std::memory_order_release);
      std::memcpy(target, copy.source(), copy.length);
  }
}

/// memcpy stores its vectors in any order, and they may end anywhere. NCCL polls flags in the
/// middle of short WRITEs, and in the upper half of each word of long ones.
void store(std::uint8_t* target, const std::uint8_t* source, std::size_t size) {
  constexpr std::size_t word = sizeof(std::uint64_t);
  constexpr std::size_t max_in_order = 512;
  std::size_t done = std::min(size, -reinterpret_cast<std::uintptr_t>(target) % word);
  if (done > 0) std::memcpy(target, source, done);
  const std::size_t end = size - (size - done) % word;
  if (size > max_in_order) {
    std::memcpy(target + done, source + done, end - done);
  } else {
    for (; done < end; done += word) store_whole<std::uint64_t>(target + done, source + done);
  }
  if (end < size) std::memcpy(target + end, source + end, size - end);
}

}  // namespace

void copy_directly(const Copy& copy) {
  auto* theirs = reinterpret_cast<std::uint8_t*>(copy.address);
  switch (copy.kind) {
    case Copy::Kind::fetch:
      if (copy.sum != nullptr)
        return wire::copy_and_sum(copy.local, {theirs, copy.length}, *copy.sum);
      std::memcpy(copy.local, theirs, copy.length);
      break;
    case Copy::Kind::store_last:
    case Copy::Kind::atomic_write: return store_last(theirs, copy);
    case Copy::Kind::store:
      return store(theirs, static_cast<std::uint8_t*>(copy.local), copy.length);
    case Copy::Kind::fetch_add:
    case Copy::Kind::compare_swap: execute_atomic(copy, theirs);
  }
}

AddressSpace::Progress OwnSpace::copy(std::span<const Copy> batch) {
  if (!is_direct_) return careful_->copy(batch);
  for (const Copy& copy : batch) copy_directly(copy);
  return {batch.size()};
}

}  // namespace spindrift::memory
