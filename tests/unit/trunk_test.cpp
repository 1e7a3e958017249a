#include "fabric/trunk.hpp"

#include <algorithm>

#include "os/poller.hpp"
#include "sim/heap_pool.hpp"
#include "support/catch.hpp"

namespace spindrift::fabric {
namespace {

namespace fs = std::filesystem;
using Outcome = Trunk::Outcome;

constexpr HostId sending{0};
constexpr HostId receiving{1};

/// Its bytes and its length both follow from its number.
std::vector<std::uint8_t> frame_numbered(std::uint64_t number) {
  Random random{number};
  std::vector<std::uint8_t> bytes(1 + random.below(wire::buffer_room));
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(number++);
  return bytes;
}

/// Locks are the process's, so here any end can claim any host.
class Ends : NonMovable {
 public:
  Ends() {
    restart_sender();
    restart_receiver();
  }
  ~Ends() {
    std::error_code ignored;
    fs::remove_all(directory_, ignored);
  }

  void restart_sender() {
    REQUIRE(sender.emplace(os::duplicate(file_.get()), directory_, 2).claim(sending));
  }
  void restart_receiver() {
    REQUIRE(receiver.emplace(os::duplicate(file_.get()), directory_, 2).claim(receiving));
  }

  Outcome send(Instant now = {}) {
    const Outcome outcome = sender->send(receiving, frame_numbered(sent), now);
    if (outcome == Outcome::sent) ++sent;
    sender->flush();
    return outcome;
  }

  /// Returns whether all were the ones expected.
  bool receive(std::size_t most) {
    std::vector<wire::Packet> frames(most);
    frames.resize(receiver->receive(receiving, pool_, frames));
    return std::ranges::all_of(frames, [this](const wire::Packet& frame) {
      return std::ranges::equal(frame.bytes(), frame_numbered(received++));
    });
  }

  std::optional<Trunk> sender;
  std::optional<Trunk> receiver;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;

 private:
  static fs::path make_directory() {
    std::string name = fs::temp_directory_path() / "spindrift-test-XXXXXX";
    REQUIRE(::mkdtemp(name.data()) != nullptr);
    return name;
  }

  fs::path directory_ = make_directory();
  os::Descriptor file_ = Trunk::create(directory_, 2);
  sim::HeapPool pool_;
};

TEST_CASE("a trunk keeps frames whole and in order, as its ends come and go", "[trunk]") {
  Ends ends;
  Random random{1};
  for (int round = 0; round < 200; ++round) {
    CAPTURE(round);
    for (auto count = random.below(700); count > 0; --count)
      REQUIRE(ends.send() != Outcome::dropped);
    if (random.chance(0.2)) ends.restart_sender();
    if (random.chance(0.1)) {
      ends.restart_receiver();
      ends.received = ends.sent;
    }
    REQUIRE(ends.receive(random.below(700)));
  }
  REQUIRE(ends.receive(10'000));
  CHECK(ends.received == ends.sent);
}

TEST_CASE("a full trunk holds its sender up, but not for a reader that has gone", "[trunk]") {
  Ends ends;
  while (ends.send() == Outcome::sent) {
  }
  CHECK(ends.send(Instant{10ms}) == Outcome::wait);
  CHECK(ends.send(Instant{1s}) == Outcome::dropped);
  REQUIRE(ends.receive(10));
  CHECK(ends.send(Instant{1s}) == Outcome::sent);
}

TEST_CASE("a trunk rings once for each sleep", "[trunk]") {
  Ends ends;
  const auto has_rung = [&] { return os::wait_readable(ends.receiver->bell(receiving), {}); };
  REQUIRE(ends.receiver->fall_asleep());
  CHECK(!has_rung());
  ends.send();
  ends.send();
  std::array<char, 8> rings{};
  CHECK(::read(ends.receiver->bell(receiving).get(), rings.data(), rings.size()) == 1);
  CHECK(!ends.receiver->fall_asleep());
  REQUIRE(ends.receive(2));
  REQUIRE(ends.receiver->fall_asleep());
  ends.send();
  CHECK(has_rung());
}

}  // namespace
}  // namespace spindrift::fabric
