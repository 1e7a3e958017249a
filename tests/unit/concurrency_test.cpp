// What the control thread and the cores share. The cores here are real threads.
#include <array>
#include <thread>

#include "base/mpsc_queue.hpp"
#include "base/random.hpp"
#include "base/rcu.hpp"
#include "runtime/core_runtime.hpp"
#include "support/catch.hpp"

namespace spindrift {
namespace {

using runtime::CoreRuntime;

TEST_CASE("a queue of many producers gives each one's items once and in order", "[concurrency]") {
  constexpr std::size_t each = 20'000;
  MpscQueue<std::pair<std::size_t, std::size_t>> queue;
  std::array<std::size_t, 3> taken{};
  std::vector<std::jthread> producers;
  while (producers.size() < taken.size()) {
    producers.emplace_back([&, producer = producers.size()] {
      for (std::size_t item = 0; item < each; ++item) queue.push({producer, item});
    });
  }
  std::size_t out_of_order = 0;
  for (std::size_t left = each * taken.size(); left > 0; --left, queue.pop()) {
    while (queue.front() == nullptr) std::this_thread::yield();
    out_of_order += queue.front()->second != taken.at(queue.front()->first)++ ? 1 : 0;
  }
  CHECK(out_of_order == 0);
  CHECK(queue.size() == 0);
}

TEST_CASE("a message runs on its core's thread, and brings back its result or its exception",
          "[concurrency]") {
  CoreRuntime cores{2};
  std::array<std::thread::id, 2> threads{};
  const CoreRuntime::Threads running{cores, runtime::Idle::sleep, [&](wire::CoreIndex core) {
                                       threads.at(core) = std::this_thread::get_id();
                                     }};
  engine::ControlPlane& control = cores.engine().control();
  for (const wire::CoreIndex core : {wire::CoreIndex{0}, wire::CoreIndex{1}}) {
    const std::thread::id thread = control.call(core, [] { return std::this_thread::get_id(); });
    CHECK(thread == threads.at(core));
    CHECK_THROWS_AS(control.call(core, [] { fail(EBUSY, "refused"); }), std::system_error);
  }
  std::thread::id posted_to;
  engine::ControlPlane::Budget budget{1};
  const auto post = [&] {
    return control.post(budget, [&] { posted_to = std::this_thread::get_id(); });
  };
  CHECK(control.call(1, post));
  CHECK_FALSE(control.call(0, post));
  cores.wait_for_events(Duration{});
  CHECK(budget.used == 0);
  CHECK(posted_to == std::this_thread::get_id());
}

TEST_CASE("a core that has failed still answers, and the control thread hears why",
          "[concurrency]") {
  CoreRuntime cores{1};
  const CoreRuntime::Threads running{cores, runtime::Idle::sleep, [](wire::CoreIndex /*core*/) {
                                       throw std::range_error{"no CPU"};
                                     }};
  CHECK(cores.engine().control().call(0, [] { return 7; }) == 7);
  CHECK_THROWS_AS(cores.wait_for_events(Duration{}), std::range_error);
}

/// Between bursts it looks every key up, and uses what it finds.
class IndexReader final : public net::PortPoller {
 public:
  struct Item {
    explicit Item(std::uint32_t its_key) : key(its_key) {}
    ~Item() { key = 0; }
    std::atomic<std::uint32_t> key;
  };

  static constexpr std::uint32_t keys = 300;
  static constexpr std::uint32_t lasting_key = keys;

  bool pump(wire::CoreIndex /*core*/, Instant /*now*/) override {
    std::array<const Item*, keys + 1> found{};
    for (std::uint32_t key = 1; key <= keys; ++key) found.at(key) = index.find(key);
    std::this_thread::yield();
    for (std::uint32_t key = 1; key <= keys; ++key)
      if (found.at(key) != nullptr ? found.at(key)->key != key : key == lasting_key) ++wrong;
    return true;
  }
  Instant before_sleep(wire::CoreIndex /*core*/, Instant now) override { return now; }

  RcuIndex<Item> index;
  std::size_t wrong = 0;
};

TEST_CASE("a core never sees a freed entry, nor misses one, while an index changes",
          "[concurrency]") {
  using Item = IndexReader::Item;
  CoreRuntime cores{1};
  IndexReader reader;
  const auto synchronize = [&] { cores.engine().control().synchronize(); };
  reader.index.insert(IndexReader::lasting_key, std::make_unique<Item>(IndexReader::lasting_key),
                      synchronize);
  cores.loop(0).add_poller(reader);
  {
    const CoreRuntime::Threads running{cores, runtime::Idle::spin, [](wire::CoreIndex /*core*/) {}};
    Random random{1};
    for (int step = 0; step < 2000; ++step) {
      const std::uint32_t key = 1 + random.below(IndexReader::keys - 1);
      if (reader.index.find(key) == nullptr) {
        reader.index.insert(key, std::make_unique<Item>(key), synchronize);
      } else {
        reader.index.replace(key, random.chance(0.3) ? std::make_unique<Item>(key) : nullptr,
                             synchronize);
      }
    }
  }
  CHECK(reader.wrong == 0);
  std::size_t count = 0;
  reader.index.for_each([&](const Item& /*item*/) { ++count; });
  CHECK(count == reader.index.size());
}

}  // namespace
}  // namespace spindrift
