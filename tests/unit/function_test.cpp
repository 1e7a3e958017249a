// Both ends of the PCI function, with a stand-in for QEMU between them.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>

#include "fuzz/mock_qemu.hpp"
#include "host/pci/dma/dma_engine.hpp"
#include "host/pci/vhost/iotlb.hpp"
#include "net/dpdk/eal.hpp"
#include "os/scratch_directory.hpp"
#include "os/socket.hpp"
#include "support/catch.hpp"

namespace spindrift::pci {
namespace {

using fuzz::MockCard;
using fuzz::MockGuest;
using fuzz::MockQemu;
using memory::Transfer;
using Verdict = memory::CopyEngine::Verdict;
using Direction = Transfer::Direction;

constexpr std::uint64_t guest_page = MockQemu::page;
constexpr std::uint64_t guest_window = MockGuest::window;

/// Returns the name of a DMA device, for which it has started DPDK.
std::string skeleton_device() {
  static const os::ScratchDirectory directory;
  static const dpdk::Eal eal{{.megabytes = 1, .scratch = directory.path()}};
  return "dma_skeleton0";
}

bool send_text(Mailbox& mailbox, const std::string& text) {
  return mailbox.send(std::as_bytes(std::span{text}));
}

void step_until(const auto& step) {
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  while (!step()) {
    if (std::chrono::steady_clock::now() > deadline) FAIL("it did not happen in time");
    std::this_thread::yield();
  }
}

/// What the function logs while this lives.
class CapturedLog : NonMovable {
 public:
  CapturedLog() { ::dup2(file_.get(), STDERR_FILENO); }
  ~CapturedLog() { ::dup2(original_.get(), STDERR_FILENO); }
  bool has(std::string_view words) const {
    return os::read_all(file_.get()).find(words) != std::string::npos;
  }

 private:
  os::Descriptor original_ = os::duplicate(STDERR_FILENO);
  os::Descriptor file_{::memfd_create("log", 0)};
};

struct Linked {
  explicit Linked(const std::string& dma_device = "") : card(dma_device) { guest.start_agent(); }

  memory::CopyEngine& engine() const { return card.function->copy_engine(); }
  Mailbox& mailbox() const { return card.function->mailbox(); }
  std::string guest_text(std::size_t offset, std::size_t size) const {
    return {reinterpret_cast<const char*>(&guest.qemu.memory()[MockGuest::spare + offset]), size};
  }

  /// Offers it again only when the waker has been called.
  Verdict offer(const Transfer& transfer) {
    for (;;) {
      const Verdict verdict = engine().submit(transfer);
      if (verdict != Verdict::later) return verdict;
      const int wakes = card.wakes;
      guest.run();
      if (card.wakes == wakes) return verdict;
    }
  }
  Verdict copy(std::uint64_t address, std::string& local, Direction direction) {
    const Verdict verdict =
        offer({address, local.data(), static_cast<std::uint32_t>(local.size()), direction});
    if (verdict == Verdict::accepted) step_until([&] { return engine().poll().count == 1; });
    return verdict;
  }
  Verdict store(std::uint64_t address, std::string text) {
    return copy(address, text, Direction::store);
  }
  Verdict fetch(std::uint64_t address) {
    std::string word(8, '?');
    return copy(address, word, Direction::fetch);
  }

  bool carries_messages() {
    card.heard.messages.clear();
    guest.heard.messages.clear();
    if (!send_text(*guest.agent, "up")) return false;
    for (int tries = 0; tries < 8 && !send_text(mailbox(), "down"); ++tries) guest.run();
    guest.run();
    return card.heard.messages == std::vector<std::string>{"up"} &&
           guest.heard.messages == std::vector<std::string>{"down"};
  }

  template <class T>
  T& in_rings(std::uint64_t address) {
    return *reinterpret_cast<T*>(&guest.qemu.memory()[address - MockGuest::rings]);
  }

  MockCard card;
  MockGuest guest{card};
  MockQemu& qemu = guest.qemu;
};

// ---- The mailbox

TEST_CASE("a function's messages arrive whole and in order, however full its queues get",
          "[function]") {
  Linked link;
  std::vector<std::string> messages;
  for (std::size_t size = 0; size <= Mailbox::max_message; size += 16)
    messages.emplace_back(size, static_cast<char>(messages.size()));

  const bool is_to_card = GENERATE(true, false);
  Mailbox& sender = is_to_card ? *link.guest.agent : link.mailbox();
  for (const std::string& message : messages) {
    while (!send_text(sender, message)) {
      // The receiver must make the sender's descriptor readable.
      if (is_to_card) {
        link.qemu.run();
      } else if (!os::wait_readable(sender.events(), 0s)) {
        link.guest.agent->serve(link.guest.heard);
      }
      REQUIRE(os::wait_readable(sender.events(), 0s));
      is_to_card ? link.guest.run() : link.qemu.run();
    }
  }
  link.guest.run();
  CHECK((is_to_card ? link.card.heard : link.guest.heard).messages == messages);
}

TEST_CASE("a function's doorbell calls the waker, and its mailbox does not", "[function]") {
  Linked link;
  const int before = link.card.wakes;
  REQUIRE(link.carries_messages());
  CHECK(link.card.wakes == before);
  link.qemu.ring_doorbell();
  link.guest.run();
  CHECK(link.card.wakes == before + 1);
}

TEST_CASE("the mailbox outlives an invalidation that covers its rings", "[function]") {
  Linked link;
  REQUIRE(link.carries_messages());
  link.qemu.misses.clear();
  link.qemu.begin_invalidation(0, GENERATE(1ULL << 31, 1ULL << 63, 0ULL));
  link.qemu.await_reply();
  CHECK(link.carries_messages());
  CHECK_FALSE(link.qemu.misses.empty());
  CHECK(link.card.heard.resets == 0);
}

TEST_CASE("a host that scribbles on its virtqueues is told to begin afresh", "[function]") {
  Linked link;
  const CapturedLog log;
  link.qemu.map(guest_window, MockGuest::spare, guest_page, false);
  const virtio::QueueLayout up = link.qemu.layouts[virtio::to_card];
  auto& message = link.in_rings<virtio::Descriptor>(up.descriptors);
  auto& buffer = link.in_rings<virtio::Descriptor>(link.qemu.layouts[virtio::to_host].descriptors);
  REQUIRE(send_text(*link.guest.agent, "up"));
  switch (GENERATE(range(0, 9))) {
    case 0: link.in_rings<std::uint16_t>(up.available + 2) = 1000; break;
    case 1: link.in_rings<std::uint16_t>(up.available + 4) = 0xffff; break;
    case 2: message.length = Mailbox::max_message + 1; break;
    case 3: message.flags = virtio::Descriptor::has_next; break;
    case 4: message.address = guest_window + guest_page - 1; break;
    case 5: message.address = UINT64_MAX; break;
    case 6: buffer.length = 1; break;
    case 7: buffer.flags = 0; break;
    default: buffer.address = guest_window;
  }
  for (int tries = 0; tries < 8 && link.card.heard.resets == 0; ++tries) {
    link.qemu.run();
    send_text(link.mailbox(), "down");
  }
  link.guest.run();
  CHECK(link.card.heard.resets == 1);
  CHECK(link.guest.heard.resets == 1);
  CHECK(log.has("test: the host must reset the function"));
  CHECK(link.guest_text(0, 4) == std::string(4, '\0'));
  CHECK(link.carries_messages());
}

TEST_CASE("a driver that takes the function for a disk gets errors, and does not hang",
          "[function]") {
  MockCard card;
  MockQemu qemu{card};
  qemu.map(guest_page, guest_page, 4 * guest_page);
  const std::array<virtio::Descriptor, 3> request{{{4 * guest_page, 16, 1, 1},
                                                   {4 * guest_page + 16, 512, 3, 2},
                                                   {4 * guest_page + 528, 1, 2, 0}}};
  std::memcpy(&qemu.memory()[guest_page], request.data(), sizeof request);
  qemu.memory()[2 * guest_page + 2] = std::byte{1};
  qemu.start({{{128, guest_page, 2 * guest_page, 3 * guest_page}}});
  qemu.run();
  CHECK(qemu.memory()[4 * guest_page + 528] == std::byte{1});
  CHECK(qemu.memory()[3 * guest_page + 2] == std::byte{1});
  CHECK(os::wait_readable(qemu.interrupt(), 0s));
  CHECK_FALSE(send_text(card.function->mailbox(), "down"));
  CHECK(card.heard.messages.empty());
}

// ---- Translation

TEST_CASE("transfers reach scattered pages by their I/O addresses", "[function]") {
  Linked link{GENERATE(false, true) ? skeleton_device() : ""};
  constexpr std::size_t pages = 17;
  for (std::size_t i = 0; i < pages; ++i)
    link.qemu.map(guest_window + i * guest_page, MockGuest::spare + (i ^ 2) * guest_page,
                  guest_page);
  for (const std::size_t size : {1, 7, 8, 100, 512, 513, 4096, 65536}) {
    for (const std::size_t offset : {0, 3, 4090}) {
      std::string stored(size, '\0');
      std::iota(stored.begin(), stored.end(), static_cast<char>(size + offset));
      REQUIRE(link.store(guest_window + offset, stored) == Verdict::accepted);
      std::string found;
      for (std::size_t at = offset; at < offset + size; ++at)
        found += link.guest_text((at / guest_page ^ 2) * guest_page + at % guest_page, 1);
      CHECK(found == stored);
      std::string fetched(size, '?');
      REQUIRE(link.copy(guest_window + offset, fetched, Direction::fetch) == Verdict::accepted);
      CHECK(fetched == stored);
    }
  }
}

TEST_CASE("a read-only page is never written, whatever QEMU and the host claim", "[function]") {
  Linked link;
  link.qemu.map(guest_window, MockGuest::spare, guest_page);
  link.qemu.map(guest_window + guest_page, MockGuest::spare + guest_page, guest_page, false);
  if (GENERATE(false, true))
    link.card.function->import({guest_window, guest_window + 2 * guest_page}, true);
  link.qemu.update(guest_window + guest_page, MockGuest::spare + guest_page);
  CHECK(link.fetch(guest_window + guest_page) == Verdict::accepted);
  CHECK(link.store(guest_window + guest_page - 4, "12345678") == Verdict::refused);
  CHECK(link.guest_text(guest_page - 4, 8) == std::string(8, '\0'));
}

TEST_CASE("a refusal is not remembered", "[function]") {
  Linked link;
  CHECK(link.fetch(UINT64_MAX - 3) == Verdict::refused);
  std::string word(8, '?');
  SECTION("once it has been delivered") { REQUIRE(link.fetch(guest_window) == Verdict::refused); }
  SECTION("past an import or a message") {
    REQUIRE(link.engine().submit({guest_window, word.data(), 8}) == Verdict::later);
    link.guest.run();
    link.qemu.map(guest_window, MockGuest::spare, guest_page);
    if (GENERATE(false, true)) {
      link.card.function->import({guest_window, guest_window + 8}, false);
    } else {
      REQUIRE(link.carries_messages());
    }
  }
  link.qemu.map(guest_window, MockGuest::spare, guest_page);
  CHECK(link.fetch(guest_window) == Verdict::accepted);
}

TEST_CASE("refusals that nobody collects do not hold up other transfers", "[function]") {
  Linked link;
  std::string word(8, '?');
  for (std::uint64_t i = 1; i < 100; ++i) {
    CHECK(link.engine().submit({guest_window + i * guest_page, word.data(), 8}) == Verdict::later);
    link.guest.run();
  }
  link.qemu.map(guest_window, MockGuest::spare, guest_page);
  CHECK(link.fetch(guest_window) == Verdict::accepted);
}

TEST_CASE("imported pages are translated ahead of need, behind those that are waited for",
          "[function]") {
  Linked link;
  constexpr std::size_t pages = 100;
  constexpr std::uint64_t elsewhere = guest_window / 2;
  link.qemu.map(guest_window, MockGuest::spare, pages * guest_page);
  link.qemu.map(elsewhere, MockGuest::spare, guest_page);
  link.qemu.misses.clear();
  link.card.function->import({guest_window + 1, guest_window + pages * guest_page - 1}, true);
  link.card.serve();
  CHECK(link.fetch(elsewhere) == Verdict::accepted);
  REQUIRE(link.qemu.misses.size() == pages + 1);
  CHECK(link.qemu.misses[4].address == elsewhere);

  std::string word(8, '?');
  const auto is_cached = [&](std::size_t page) {
    return link.engine().submit({guest_window + page * guest_page, word.data(), 8,
                                 Direction::store}) == Verdict::accepted;
  };
  for (std::size_t page = 0; page < pages; ++page) CHECK(is_cached(page));
  link.engine().poll();

  // A widened invalidation has taken them, and one miss brings the rest back.
  link.qemu.begin_invalidation(guest_window, 1 << 20);
  link.qemu.await_reply();
  link.qemu.misses.clear();
  CHECK(link.fetch(guest_window + 10 * guest_page) == Verdict::accepted);
  CHECK(link.qemu.misses.size() == pages - 10);
  for (std::size_t page = 10; page < pages; ++page) CHECK(is_cached(page));
}

TEST_CASE("no miss is left over when the host hears that it may unmap", "[function]") {
  Linked link;
  // After these, each of the mailbox's buffers is in the IOTLB.
  for (int i = 0; i < MockGuest::HostMailbox::queue_size; ++i) REQUIRE(link.carries_messages());
  link.qemu.map(guest_window, MockGuest::spare, 100 * guest_page);
  link.card.function->import({guest_window, guest_window + 100 * guest_page}, true);
  link.card.serve();
  link.card.function->expect_unmap();
  CHECK_FALSE(send_text(link.mailbox(), "done"));
  link.qemu.misses.clear();
  link.guest.run();
  CHECK(std::ranges::count_if(link.qemu.misses, [](const vhost::IotlbMessage& miss) {
          return miss.address >= guest_window;
        }) == 4);
  CHECK(link.carries_messages());
}

TEST_CASE("a false import costs few misses", "[function]") {
  Linked link;
  link.qemu.misses.clear();
  link.card.function->import({guest_window, UINT64_MAX}, true);
  link.guest.run();
  CHECK(link.qemu.misses.size() <= 4);
}

TEST_CASE("an answer that an invalidation has overtaken is not used", "[function]") {
  Linked link;
  std::string word = "12345678";
  REQUIRE(link.engine().submit({guest_window, word.data(), 8, Direction::store}) == Verdict::later);
  link.card.serve();
  REQUIRE(link.qemu.take_miss());
  link.qemu.update(guest_window, MockGuest::spare);
  link.qemu.unmap({guest_window, guest_window + guest_page});
  link.qemu.end_miss(true);
  link.guest.run();
  CHECK(link.store(guest_window, word) == Verdict::refused);
}

TEST_CASE("the IOTLB stays within its size, and never mistakes one page for another",
          "[function]") {
  vhost::Iotlb iotlb;
  const auto place_of = [](std::uint64_t address) {
    return reinterpret_cast<std::byte*>(address + guest_page);
  };
  constexpr std::uint64_t count = 20'000;
  constexpr std::uint64_t stride = vhost::Iotlb::leaf_span + guest_page;
  for (std::uint64_t i = 0; i < count; ++i) {
    iotlb.insert(i * stride, place_of(i * stride), false);
    if (iotlb.find(i * stride, false) == nullptr) FAIL("the latest page is missing");
  }
  std::uint64_t kept = 0;
  std::uint64_t wrong = 0;
  for (std::uint64_t address = 0; address < count * stride; address += stride) {
    const std::byte* const found = iotlb.find(address + 5, false);
    kept += found != nullptr ? 1 : 0;
    const bool is_right = (found == nullptr || found == place_of(address) + 5) &&
                          iotlb.find(address, true) == nullptr &&
                          iotlb.find(address + guest_page, false) == nullptr;
    wrong += is_right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(kept <= 16384);
  CHECK(kept > 15000);
}

// ---- Stops and restarts

TEST_CASE("a reset leaves the card no translation, and comes before the next host's memory",
          "[function]") {
  Linked link;
  link.qemu.map(guest_window, MockGuest::spare, guest_page);
  REQUIRE(link.store(guest_window, "old") == Verdict::accepted);
  link.qemu.reset();
  link.qemu.map(guest_window, MockGuest::spare + guest_page, guest_page);
  std::string text = "bad";
  const Transfer late{guest_window, text.data(), 3, Direction::store};
  CHECK(link.engine().submit(late) == Verdict::later);
  link.card.heard.when_reset = [&] { CHECK(link.engine().submit(late) != Verdict::accepted); };

  SECTION("with no next host") {
    step_until([&] { return link.card.serve() && link.card.heard.resets > 0; });
    CHECK(link.offer(late) == Verdict::refused);
  }
  link.guest.start_agent();
  CHECK(link.card.heard.resets == 1);
  CHECK(link.store(guest_window, "new") == Verdict::accepted);
  CHECK(link.guest_text(0, 3) == "old");
  CHECK(link.guest_text(guest_page, 3) == "new");
}

TEST_CASE("a guest that is paused keeps its place", "[function]") {
  Linked link;
  link.qemu.map(guest_window, MockGuest::spare, guest_page);
  REQUIRE(link.carries_messages());
  REQUIRE(link.store(guest_window, "old") == Verdict::accepted);
  link.qemu.pause();
  CHECK(link.store(guest_window, "new") == Verdict::later);
  CHECK_FALSE(send_text(link.mailbox(), "down"));
  REQUIRE(os::wait_readable(link.mailbox().events(), 10s));  // The card looks for a reset.
  link.card.serve();
  link.qemu.resume();
  CHECK(link.store(guest_window, "new") == Verdict::accepted);
  CHECK(link.carries_messages());
  CHECK(link.card.heard.resets + link.guest.heard.resets == 0);
}

TEST_CASE("the agent notices a card that has restarted, and leaves it no old message",
          "[function]") {
  Linked link;
  REQUIRE(link.carries_messages());
  link.qemu.disconnect();
  REQUIRE(send_text(*link.guest.agent, "stale"));
  MockCard next;
  link.guest.heard.when_reset = [&] { CHECK_FALSE(link.qemu.is_started()); };
  link.qemu.connect(next);
  link.guest.run();
  CHECK(link.guest.heard.resets == 1);
  REQUIRE(send_text(*link.guest.agent, "fresh"));
  link.guest.run();
  CHECK(next.heard.messages == std::vector<std::string>{"fresh"});
  CHECK(next.heard.resets == 0);
}

TEST_CASE("the agent waits for a card, and notices when it has died or left", "[function]") {
  MockCard card;
  MockGuest guest{card};
  const auto look = [&] {
    REQUIRE(os::wait_readable(guest.agent->events(), 10s));
    guest.agent->serve(guest.heard);
  };
  constexpr int patience = MockGuest::HostMailbox::max_silent_looks;
  guest.qemu.disconnect();
  guest.agent.emplace(guest.qemu, guest.qemu.memory(), MockGuest::rings, guest.qemu.interrupt(),
                      1ms);
  for (int i = 0; i < 2 * patience; ++i) look();
  CHECK_FALSE(send_text(*guest.agent, "up"));

  guest.qemu.connect(card);
  guest.qemu.run();
  look();
  CHECK(send_text(*guest.agent, "up"));
  CHECK(guest.heard.resets == 0);
  const bool has_left = GENERATE(false, true);
  if (has_left) card.function.reset();
  guest.qemu.disconnect();
  guest.heard.when_reset = [&] { CHECK_FALSE(guest.qemu.is_started()); };
  int looks = 0;
  for (; guest.heard.resets == 0 && looks < 2 * patience; ++looks) look();
  CHECK(guest.heard.resets == 1);
  CHECK((has_left ? looks <= 4 : looks >= patience - 2));
  CHECK(guest.qemu.awaits == 1);
  CHECK(guest.qemu.is_started());
}

TEST_CASE("an idle card keeps its heart beating", "[function]") {
  Linked link;
  const auto& presence = link.in_rings<virtio::Presence>(MockGuest::rings);
  step_until([&] {
    os::wait_readable(link.mailbox().events(), 1s);
    link.guest.run();
    return presence.beats >= 2;
  });
  CHECK(presence.card == virtio::Presence::Card::present);
}

// ---- A hypervisor that misbehaves

TEST_CASE("a frontend that stops answering gets few misses, and holds nothing up", "[function]") {
  Linked link;
  link.qemu.misses.clear();
  link.card.function->import({guest_window, guest_window + (1 << 30)}, true);
  std::string word(8, '?');
  int put_off = 0;
  for (std::uint64_t i = 0; i < 1000; ++i) {
    if (link.engine().submit({i << 32, word.data(), 8}) == Verdict::later) ++put_off;
    link.card.serve();
  }
  CHECK(put_off == 1000);
  os::write_all(link.qemu.socket.get(), "\1");  // It even stops in the middle of a message.
  link.card.serve();
  while (link.qemu.take_miss()) {
  }
  CHECK(link.qemu.misses.size() == 4);

  link.qemu.disconnect();
  link.card.serve();
  CHECK(link.card.heard.resets == 1);
  CHECK(link.fetch(0) == Verdict::refused);
}

TEST_CASE("a frontend that breaks the protocol is dropped, and the next is served", "[function]") {
  MockCard card;
  const CapturedLog log;
  const os::Descriptor first = card.connect();
  const std::uint64_t zero = 0;
  switch (GENERATE(range(0, 5))) {
    case 0: os::write_all(first.get(), "GET / HTTP/1.0\r\n\r\n"); break;
    case 1: vhost::send_value(first, vhost::Request{99}, 0, zero); break;
    case 2:
      vhost::send_value(first, vhost::Request::set_vring_num, 0, vhost::VringState{2, 8});
      break;
    case 3: vhost::send_value(first, vhost::Request::set_vring_kick, 0, zero); break;
    default:
      for (int i = 0; i < 100'000 && !os::has_hung_up(first.get()); ++i) {
        vhost::send_value(first, vhost::Request::get_features, 0, zero);  // It reads no reply.
        card.serve();
      }
  }
  card.serve();
  CHECK(os::has_hung_up(first.get()));
  CHECK(log.has("was dropped"));
  MockGuest guest{card};
  guest.start_agent();
  CHECK(send_text(*guest.agent, "up"));
}

TEST_CASE("a second client of a function's socket is turned away", "[function]") {
  Linked link;
  const CapturedLog log;
  const os::Descriptor second = link.card.connect();
  link.card.serve();
  CHECK(os::has_hung_up(second.get()));
  CHECK(log.has("a second client"));
  CHECK(link.carries_messages());
  CHECK(link.card.heard.resets == 0);
}

TEST_CASE("a guest with no IOMMU, or with memory that can shrink, is not served", "[function]") {
  MockCard card;
  MockGuest guest{card};
  const CapturedLog log;
  const bool has_iommu = GENERATE(false, true);
  if (has_iommu) {
    guest.qemu.memory_file = os::Descriptor{::memfd_create("unsealed", 0)};
    REQUIRE(::ftruncate(guest.qemu.memory_file.get(), MockQemu::memory_size) == 0);
  } else {
    guest.qemu.features &= ~virtio::access_platform;
  }
  guest.start_agent();
  CHECK(log.has(has_iommu ? "memory-backend-memfd" : "iommu_platform=on"));
  CHECK(guest.qemu.misses.empty());
  CHECK_FALSE(send_text(*guest.agent, "up"));
}

TEST_CASE("a new memory table takes the place of the old, and the host stays", "[function]") {
  Linked link;
  link.qemu.map(guest_window, MockGuest::spare, guest_page);
  REQUIRE(link.store(guest_window, "old") == Verdict::accepted);
  link.qemu.send_memory_table(link.qemu.memory_file.get());
  CHECK(link.store(guest_window, "new") == Verdict::accepted);
  CHECK(link.guest_text(0, 3) == "new");
  CHECK(link.carries_messages());
}

// ---- rte_dmadev

TEST_CASE("the card lets go of memory only when the DMA device has finished with it",
          "[function]") {
  Linked link{skeleton_device()};
  link.qemu.map(guest_window, MockGuest::spare, guest_page);
  std::string text(guest_page, 'x');
  // The device begins at the first poll.
  REQUIRE(link.offer({guest_window, text.data(), guest_page, Direction::store}) ==
          Verdict::accepted);
  const int wakes = link.card.wakes;
  const int how = GENERATE(0, 1, 2);
  if (how == 0) link.qemu.begin_invalidation(guest_window, guest_page);
  if (how == 1) link.qemu.send(vhost::Request::get_vring_base, vhost::VringState{0, 0});
  if (how == 2) link.qemu.send(vhost::Request{99}, std::uint64_t{0});
  CHECK_FALSE(link.qemu.reply());
  CHECK(link.card.wakes > wakes);
  CHECK(link.engine().submit({guest_window, text.data(), 8, Direction::store}) == Verdict::later);
  CHECK_FALSE(link.qemu.reply());

  step_until([&] { return link.engine().poll().count == 1; });
  CHECK(link.guest_text(0, guest_page) == text);
  if (how == 2) {
    CHECK_THROWS_AS(link.qemu.reply(), vhost::HungUp);
  } else {
    CHECK(link.qemu.reply());
  }
}

TEST_CASE("no byte changes after an invalidation, under a core that never stops storing",
          "[function]") {
  Linked link{GENERATE(false, true) ? skeleton_device() : ""};
  constexpr std::uint32_t size = 16 * guest_page;
  std::atomic<int> stores = 0;
  const std::jthread core{[&](const std::stop_token& stop) {
    std::string ones(size, '1');
    while (!stop.stop_requested()) {
      link.engine().submit({guest_window, ones.data(), size, Direction::store});
      stores += static_cast<int>(link.engine().poll().count);
      std::this_thread::yield();
    }
    link.engine().abort();
  }};
  const std::span region = link.qemu.memory().subspan(MockGuest::spare, size);
  const auto deadline = std::chrono::steady_clock::now() + 300ms;
  do {
    link.qemu.map(guest_window, MockGuest::spare, size);
    step_until([&, before = stores.load()] {
      link.guest.run();
      return stores > before + 1;
    });
    link.qemu.forget({guest_window, guest_window + size});
    link.qemu.begin_invalidation(guest_window, size);
    step_until([&] { return link.qemu.reply().has_value(); });
    std::ranges::fill(region, std::byte{0});
    link.qemu.misses.clear();
    step_until([&] {
      link.card.serve();
      return link.qemu.take_miss().has_value();
    });
    link.qemu.end_miss(false);
    REQUIRE(link.guest_text(0, size) == std::string(size, '\0'));
  } while (std::chrono::steady_clock::now() < deadline);
}

TEST_CASE("a DMA device keeps fences, counts in order, and takes what it has room for",
          "[function]") {
  const auto engine = open_dma_engine(skeleton_device());
  // Each transfer reads what the one before has written.
  constexpr std::size_t count = 300;
  constexpr std::uint32_t size = Transfer::max_in_order;
  std::vector<std::string> chain(count + 1, std::string(size, '?'));
  std::iota(chain.front().begin(), chain.front().end(), 'a');
  const auto address_of = [&](std::size_t i) {
    return reinterpret_cast<std::uintptr_t>(chain[i].data());
  };
  std::size_t submitted = 0;
  std::size_t ended = 0;
  bool was_full = false;
  step_until([&] {
    for (; submitted < count; ++submitted) {
      const std::size_t i = submitted;
      const Verdict verdict = engine->submit(
          i % 2 == 0 ? Transfer{address_of(i + 1), chain[i].data(), size, Direction::store, true}
                     : Transfer{address_of(i), chain[i + 1].data(), size, Direction::fetch, true});
      was_full |= verdict == Verdict::later;
      if (verdict != Verdict::accepted) break;
    }
    const auto [more, has_failed] = engine->poll();
    ended += more;
    if (has_failed || chain[ended] != chain.front()) FAIL("a transfer was counted too soon");
    return ended == count;
  });
  CHECK(was_full);

  std::string last(size, '?');
  REQUIRE(engine->submit({address_of(0), last.data(), size}) == Verdict::accepted);
  engine->abort();
  CHECK(last == chain.front());
  CHECK(engine->poll().count == 1);
}

TEST_CASE("a DMA device that is missing or in use is refused by name", "[function]") {
  const std::string name = skeleton_device();
  CHECK_THROWS_WITH(open_dma_engine("dma_none"),
                    "the DMA device \"dma_none\" is not among DPDK's; name one that DPDK's "
                    "arguments allow, or dma_skeleton0");
  auto first = open_dma_engine(name);
  CHECK_THROWS_WITH(open_dma_engine(name),
                    "the DMA device \"dma_skeleton0\" is in use; each function needs its own");
  first.reset();
  CHECK_NOTHROW(open_dma_engine(name));
}

}  // namespace
}  // namespace spindrift::pci
