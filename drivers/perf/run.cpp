#include "perf/run.hpp"

#include <functional>

#include "net/dpdk/eal.hpp"
#include "os/process.hpp"
#include "os/scheduling.hpp"

namespace spindrift::perf {

void Run::at_a_cost(auto&& step) {
  const auto start = RealClock::now();
  const std::size_t heap = os::heap_in_use();
  step();
  setup_cost_.time += RealClock::now() - start;
  setup_cost_.heap_bytes += static_cast<std::int64_t>(os::heap_in_use() - heap);
}

Run::Run(Backend& backend, const Settings& settings, std::uint64_t seed, Side side)
    : backend_(backend),
      plan_{settings, seed, side, backend.prepare(settings)},
      workers_(plan_.backend.ports.size()) {
  for (Worker& worker : workers_) clocks_.push_back(&worker.clock);
  at_a_cost([&] {
    switch (settings.mode) {
      case Mode::raw: traffic_ = create_raw_traffic(plan_, clocks_, backend); break;
      case Mode::storage: traffic_ = create_storage_traffic(plan_, clocks_); break;
      default: traffic_ = create_verbs_traffic(plan_, clocks_);
    }
  });
}

Run::~Run() {
  is_over_ = true;
  for (Worker& worker : workers_) {
    worker.is_asked = true;
    worker.is_asked.notify_all();
    if (worker.thread.joinable()) worker.thread.join();
  }
}

PeerInfo Run::peer_info() const {
  PeerInfo own{
      plan_.backend.mac, static_cast<std::uint32_t>(workers_.size()), {{plan_.backend.address}}};
  traffic_->describe(own);
  return own;
}

void Run::connect(const PeerInfo& peer) {
  for (const Target& target : peer.targets) {
    if (target.address != plan_.backend.address &&
        target.address.is_v4() == plan_.backend.address.is_v4())
      continue;
    throw config::UsageError{
        fmt::format("--address: the ends have {} and {}; expected two of one family",
                    plan_.backend.address.to_string(), target.address.to_string())};
  }
  at_a_cost([&] { traffic_->connect(peer); });
}

void Run::start() {
  started_ = RealClock::now();
  for (std::size_t core = 0; core < workers_.size(); ++core) {
    workers_[core].thread = std::thread{&Run::work, this, static_cast<CoreIndex>(core)};
  }
}

Tally Run::tally() {
  Tally sum;
  for (Worker& worker : workers_) {
    worker.is_asked = true;
    worker.is_asked.notify_all();
  }
  for (Worker& worker : workers_) {
    worker.is_asked.wait(true);
    if (worker.failure) std::rethrow_exception(worker.failure);
    sum.combine(worker.answer, std::plus{});
  }
  sum.elapsed_ns /= workers_.size();
  return sum;
}

void Run::work(CoreIndex core) {
  Worker& worker = workers_[core];
  const auto answer = [&] {
    worker.is_asked = false;
    worker.is_asked.notify_all();
  };
  try {
    dpdk::Eal::adopt_thread();
    if (!plan_.backend.cpus.empty()) os::run_only_on({plan_.backend.cpus[core]});
    for (Tally tally; !is_over_; answer()) {
      poll_until_asked(core, tally);
      traffic_->complete(core, tally);
      tally.elapsed_ns = Duration{RealClock::now() - started_}.count();
      worker.answer = tally;
    }
  } catch (...) {
    for (; !is_over_; answer()) {
      worker.is_asked.wait(false);
      if (!worker.failure) worker.failure = std::current_exception();
    }
  }
}

void Run::poll_until_asked(CoreIndex core, Tally& tally) {
  constexpr unsigned idle_bursts_before_yield = 64;
  Worker& worker = workers_[core];
  Duration busy{};
  Instant last = worker.clock.now();
  RealTime last_real = worker.clock.last_read();
  for (unsigned idle = 0; !worker.is_asked.load(std::memory_order_acquire);) {
    const bool moved = backend_.pump(core, last);
    const auto [worked, now] = traffic_->burst(core, tally);
    // The end of a burst comes after its last look at the clock, and so shows in the next.
    if (worked || moved || idle == 0) busy += worker.clock.last_read() - last_real;
    last_real = worker.clock.last_read();
    last = now;
    idle = worked || moved ? 0 : idle + 1;
    if (plan_.backend.cpus.empty() && (idle + 1) % idle_bursts_before_yield == 0)
      std::this_thread::yield();
  }
  tally.busy_cycles +=
      static_cast<std::uint64_t>(to_seconds(busy) * dpdk::Eal::cycles_per_second());
}

}  // namespace spindrift::perf
