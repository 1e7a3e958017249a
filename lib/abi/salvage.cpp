#include "abi/salvage.hpp"

namespace spindrift::abi {
namespace {

/// The opcode of a slot that stands in for another, whose index is then its `immediate`.
constexpr std::uint8_t stand_in_opcode = 0xff;

SendEntry& send_at(const Ring& ring, std::uint32_t index) {
  return *reinterpret_cast<SendEntry*>(ring.slot(index));
}

}  // namespace

void stand_in(const Ring& sends, std::uint32_t finished, std::uint32_t oldest) {
  SendEntry& entry = send_at(sends, finished);
  entry.immediate = oldest;
  keep_order();
  entry.opcode = stand_in_opcode;
  keep_order();
  entry.id = send_at(sends, oldest).id;
  keep_order();
}

bool stands_in_since(const Ring& sends, std::uint32_t index, std::uint32_t oldest) {
  const SendEntry& entry = send_at(sends, index);
  return entry.opcode == stand_in_opcode && entry.immediate - oldest < index - oldest;
}

const CompletionEntry* AbandonedRing::publish_next() {
  const std::uint32_t index = produced();
  const auto* entry = reinterpret_cast<const CompletionEntry*>(slot(index));
  // When the index wraps, a slot that was never written has the right serial number.
  if (entry->serial != index + 1 || entry->completion.qp_num == 0) return nullptr;
  header().produced.store(index + 1, std::memory_order_release);
  return entry;
}

void AbandonedRing::retire(Origin origin) {
  const auto passed = static_cast<std::uint16_t>(origin.oldest - consumed());
  if (passed >= produced() - consumed()) return;
  const std::uint32_t oldest = consumed() + passed;
  if (origin.slot != origin.oldest) stand_in(*this, origin.slot, oldest);
  header().consumed.store(oldest + 1, std::memory_order_release);
}

void AbandonedRing::finish_standing_in() {
  const std::uint32_t oldest = consumed();
  for (std::uint32_t index = oldest; index != produced(); ++index) {
    const SendEntry& entry = send_at(*this, index);
    if (entry.opcode == stand_in_opcode && entry.immediate == oldest)
      return retire({static_cast<std::uint16_t>(index), static_cast<std::uint16_t>(oldest)});
  }
}

void AbandonedRing::flush_into(AbandonedRing& completions, ibv_wc flushed) {
  static_assert(offsetof(SendEntry, id) == 0 && offsetof(ReceiveEntry, id) == 0);
  while (!is_empty() &&
         completions.produced() - completions.consumed() < completions.shape().capacity) {
    std::memcpy(&flushed.wr_id, slot(consumed()), sizeof flushed.wr_id);
    const auto index = static_cast<std::uint16_t>(consumed());
    const CompletionEntry entry{flushed, 0, {index, index}, 0};
    std::memcpy(completions.slot(completions.produced()), &entry, sizeof entry);
    header().consumed.fetch_add(1, std::memory_order_release);
    completions.header().produced.fetch_add(1, std::memory_order_release);
  }
}

}  // namespace spindrift::abi
