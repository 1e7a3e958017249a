// I/O addresses and pinned rings, over an IOMMU that only keeps the books.
#include "client/pinner.hpp"

#include <algorithm>
#include <cstring>
#include <list>
#include <map>
#include <random>

#include "base/mistake.hpp"
#include "client/pinned_arenas.hpp"
#include "support/catch.hpp"

namespace spindrift {
namespace {

using client::Pinner;

constexpr AddressRange io_window{1ULL << 36, 2ULL << 36};

struct IommuBooks {
  struct Entry {
    AddressRange pages;
    bool is_writable;
  };

  /// Returns the address in the process.
  std::uint64_t translate(std::uint64_t io_address) const {
    const auto after = mapped.upper_bound(io_address);
    REQUIRE(after != mapped.begin());
    const auto& [start, entry] = *std::prev(after);
    REQUIRE(io_address - start < entry.pages.size());
    return entry.pages.start + (io_address - start);
  }
  std::uint64_t pinned() const {
    std::uint64_t sum = 0;
    for (const auto& [start, entry] : mapped) sum += entry.pages.size();
    return sum;
  }

  std::map<std::uint64_t, Entry> mapped;
  int refusal = 0;
};

class BookkeepingIommu final : public client::Iommu {
 public:
  explicit BookkeepingIommu(IommuBooks& books) : books_(books) {}

  int map(AddressRange pages, std::uint64_t io_address, bool is_writable) override {
    if (books_.refusal != 0) return books_.refusal;
    CHECK((pages.start | pages.end | io_address) % static_cast<unsigned>(::getpagesize()) == 0);
    CHECK((io_window.contains(io_address) && io_address + pages.size() <= io_window.end));
    CHECK(books_.mapped.emplace(io_address, IommuBooks::Entry{pages, is_writable}).second);
    return 0;
  }
  bool unmap(AddressRange io_addresses) override {
    CHECK(books_.mapped.at(io_addresses.start).pages.size() == io_addresses.size());
    return books_.mapped.erase(io_addresses.start) == 1;
  }

 private:
  IommuBooks& books_;
};

struct PinningContext {
  IommuBooks books;
  Pinner pinner{std::make_unique<BookkeepingIommu>(books), io_window};
};

TEST_CASE("a widened invalidation of one pin never covers another", "[pinner]") {
  PinningContext context;
  std::mt19937_64 random{GENERATE(1U, 2U)};
  std::list<Pinner::Pin> pins;
  for (int round = 0; round < 2000; ++round) {
    const std::uint64_t start = random() % (1ULL << 46);
    const std::uint64_t size = 1 + random() % (1ULL << random() % 25);
    const Pinner::Pin& pin =
        pins.emplace_back(context.pinner, AddressRange{start, start + size}, round % 2 == 0);
    REQUIRE(context.books.translate(pin.io_address()) == start);
    REQUIRE(context.books.translate(pin.io_address() + size - 1) == start + size - 1);
    REQUIRE(std::prev(context.books.mapped.upper_bound(pin.io_address()))->second.is_writable ==
            (round % 2 == 0));
    if (size >= 2 << 20) REQUIRE((pin.io_address() - start) % (2 << 20) == 0);
    if (round % 3 == 0)
      pins.erase(std::next(pins.begin(), static_cast<std::ptrdiff_t>(random() % pins.size())));
  }
  std::uint64_t covered = io_window.start + Pinner::start_size;
  for (const auto& [start, entry] : context.books.mapped) {
    const std::uint64_t widened = std::bit_ceil((start ^ (start + entry.pages.size() - 1)) + 1);
    REQUIRE((start & -widened) >= covered);
    covered = (start & -widened) + widened;
  }
  pins.clear();
  CHECK(context.books.mapped.empty());
  const Pinner::Pin longest{context.pinner, {1, 1 + Pinner::max_length(io_window.size())}, true};
  CHECK_THROWS_AS((Pinner::Pin{context.pinner, {0, io_window.size() / 2}, true}), Mistake);
}

TEST_CASE("an I/O address rests before it is used again", "[pinner]") {
  PinningContext context;
  std::map<std::uint64_t, std::size_t> last_use;
  for (std::size_t round = 0; round < 8 * client::IoWindow::quarantine; ++round) {
    const Pinner::Pin pin{context.pinner, {0, 1}, true};
    if (last_use.contains(pin.io_address()))
      REQUIRE(round - last_use[pin.io_address()] > client::IoWindow::quarantine);
    last_use[pin.io_address()] = round;
  }
  CHECK(last_use.size() <= 2 * client::IoWindow::quarantine);
}

TEST_CASE("a window that is no longer the context's is left alone", "[pinner]") {
  PinningContext context;
  {
    const Pinner::Pin pin{context.pinner, {0, 1}, true};
    context.pinner.forsake();
  }
  CHECK(context.books.mapped.size() == 1);
}

TEST_CASE("rings pin little, and large ones only while they last", "[pinner]") {
  PinningContext context;
  client::PinnedArenas arenas{context.pinner};
  CHECK(context.books.mapped.empty());
  context.books.refusal = ENOSPC;
  CHECK_THROWS_AS(arenas.pin_doorbell(), Mistake);
  CHECK_THROWS_AS(arenas.allocate(1 << 20), Mistake);
  context.books.refusal = 0;
  arenas.pin_doorbell();
  arenas.pin_doorbell();
  CHECK(context.books.mapped.begin()->first == io_window.start);

  std::uint64_t at_rest = 0;
  for (int round = 0; round < 2; ++round) {
    std::vector<client::Arenas::Block> blocks;
    std::uint64_t wanted = 0;
    for (std::size_t size = 64; size < 1 << 20; size += size / 8) {
      const client::Arenas::Block& block = blocks.emplace_back(arenas.allocate(size));
      const auto address = reinterpret_cast<std::uintptr_t>(block.memory());
      REQUIRE(context.books.translate(block.place().offset) == address);
      REQUIRE(context.books.translate(block.place().offset + size - 1) == address + size - 1);
      REQUIRE(std::all_of(block.memory(), block.memory() + size,
                          [](std::byte byte) { return byte == std::byte{}; }));
      std::memset(block.memory(), 1, size);
      wanted += size;
    }
    CHECK(context.books.pinned() < wanted + wanted / 4);
    blocks.clear();
    CHECK(context.books.pinned() < 512 << 10);
    if (round > 0) CHECK(context.books.pinned() == at_rest);
    at_rest = context.books.pinned();
  }
}

}  // namespace
}  // namespace spindrift
