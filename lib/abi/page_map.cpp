#include "abi/page_map.hpp"

namespace spindrift::abi {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

}  // namespace

std::size_t PageMap::bytes_for(AddressRange region) {
  const std::uint64_t last_page = region.end / page_size - region.start / page_size;
  return sizeof(Word) * (1 + 2 * (last_page / 64 + 1));
}

PageMap::PageMap(std::byte* memory, AddressRange region)
    : words_(reinterpret_cast<Word*>(memory)), region_(region) {}

void PageMap::for_words(AddressRange range, auto&& visit) const {
  range = range & region_;
  if (range.empty()) return;
  const std::uint64_t first = range.start / page_size - region_.start / page_size;
  const std::uint64_t last = (range.end - 1) / page_size - region_.start / page_size;
  for (std::uint64_t index = first / 64; index <= last / 64; ++index) {
    std::uint64_t mask = ~std::uint64_t{0};
    if (index == first / 64) mask <<= first % 64;
    if (index == last / 64) mask &= ~std::uint64_t{0} >> (63 - last % 64);
    visit(words_[1 + 2 * index], words_[2 + 2 * index], mask);
  }
}

PageMap::State PageMap::state_of(AddressRange range) const {
  State worst = State::present;
  if (!is_marked()) return worst;
  for_words(range, [&](const Word& leaving, const Word& gone, std::uint64_t mask) {
    // A page is set gone before it stops leaving, so in this order one of the two is seen.
    if ((leaving.load(std::memory_order_acquire) & mask) != 0)
      worst = std::max(worst, State::leaving);
    if ((gone.load(relaxed) & mask) != 0) worst = State::gone;
  });
  return worst;
}

void PageMap::set_leaving(AddressRange range, bool is_leaving) const {
  words_[0].store(1, relaxed);
  for_words(range, [&](Word& leaving, Word& /*gone*/, std::uint64_t mask) {
    const std::uint64_t others = leaving.load(relaxed) & ~mask;
    leaving.store(is_leaving ? others | mask : others, std::memory_order_release);
  });
}

void PageMap::set_gone(AddressRange range) const {
  words_[0].store(1, relaxed);
  for_words(range, [](Word& /*leaving*/, Word& gone, std::uint64_t mask) {
    gone.store(gone.load(relaxed) | mask, relaxed);
  });
}

}  // namespace spindrift::abi
