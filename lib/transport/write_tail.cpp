#include "transport/write_tail.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace spindrift::transport {

void WriteTail::split(CopyList& list, MaybeAddress address, Progress progress) {
  constexpr std::uint64_t word_size = sizeof(std::uint64_t);
  if (progress.size == 0 || progress.left - progress.size >= 2 * word_size) return;
  const auto store_word = [&](std::uint64_t from, std::uint64_t to) {
    list.add(Copy::store_word({from, address.region()}, std::bit_cast<std::uint64_t>(word_),
                              static_cast<std::uint32_t>(to - from), Copy::Kind::store_last));
  };
  const std::uint64_t stop = *address + progress.size;
  const std::uint64_t end = *address + progress.left;
  if (stop == end && end % word_size == 0 && progress.size >= word_size) {
    list.take_end(word_);
    return store_word(end - word_size, end);
  }

  const std::uint64_t length = std::uint64_t{progress.done} + progress.left;
  const std::uint64_t last = end - std::min({word_size, end & -end, std::bit_floor(length)});
  const std::uint64_t word_end = end - end % word_size;
  const bool has_word = length >= end % word_size + word_size;
  const std::array cuts{has_word ? word_end - word_size : last, has_word ? word_end : last,
                        has_word ? std::max(word_end, last) : last, end};
  const std::uint64_t start = std::clamp(cuts.front(), *address, stop);
  std::array<std::uint8_t, 2 * word_size> tail{};
  list.take_end(std::span{tail}.first(stop - start));
  for (std::size_t part = 0; part + 1 < cuts.size(); ++part) {
    const std::uint64_t from = std::max(cuts[part], start);
    const std::uint64_t to = std::min(cuts[part + 1], stop);
    if (from >= to) continue;
    std::memcpy(&word_[from - cuts[part]], &tail[from - start], to - from);
    if (to == cuts[part + 1]) store_word(cuts[part], to);
  }
}

}  // namespace spindrift::transport
