// Sharing one link among tenants by weight, whichever cores their queue pairs are on.
//
// All together are held just under the link's rate. The queue is then here, where turns can be
// given fairly, and not in the port, where every tenant's congestion control would back off alike.
// Turns go by start-time fair queueing: to the tenant that has sent least for its weight.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "sched/rate_limit.hpp"
#include "sched/tx_scheduler.hpp"

namespace spindrift::sched {

class Shares : NonMovable {
 public:
  /// One core's way to them.
  class Scheduler {
   public:
    Scheduler(Shares& shares, unsigned core) : shares_(shares), core_bit_(1U << core) {}

    /// In the order in which the tenants were added.
    void add(TxScheduler& tenant) {
      queue_.reserve(scheduler_.size() + 1);  // so that serve() needs no memory
      scheduler_.push_back(&tenant);
    }
    /// `time` is by the clock that all cores have in common, and `now` by this core's.
    void serve(Allowance& allowance, Instant time, Instant now);
    /// How long until a tenant with data may send. None if there is no such tenant.
    std::optional<Duration> wait(Instant time) const;

   private:
    /// When the link is open to this tenant.
    Instant opening_for(std::size_t tenant) const;
    void note_demand(Instant time);

    Shares& shares_;
    std::uint32_t core_bit_;
    std::vector<TxScheduler*> scheduler_;
    std::vector<std::pair<std::int64_t, std::size_t>> queue_;  // leads and tenants
  };

  /// `lateness` is how late a core may come round to a deadline.
  Shares(BitRate link, Duration lateness);

  // Only while no core uses it.
  void add(double weight, std::optional<BitRate> limit);
  void set_rate(BitRate link);

  /// Of everything that has gone onto the link, as long as it is there.
  void on_sent(Bytes size, Instant time) { link_.spend(size, time); }

 private:
  struct alignas(64) Tenant {
    Tenant(double its_weight, std::optional<BitRate> rate);
    /// In virtual time, which wraps.
    std::int64_t cost_of(Bytes size) const;
    Instant allowed_from() const { return limit ? limit->paid_until() : Instant{}; }

    double weight;
    std::optional<RateLimit> limit;
    std::atomic<std::uint64_t> finish = 0;         // of its latest turn
    std::atomic<std::uint32_t> waiting_cores = 0;  // with data that only the link holds back
  };

  /// How far it is ahead of the virtual time, or with credit behind it.
  std::int64_t lead_of(const Tenant& tenant) const;
  void charge(Tenant& tenant, Bytes size, Instant time);

  RateLimit link_;
  Duration lateness_;
  std::atomic<std::uint64_t> virtual_time_ = 0;  // the latest start of a turn
  std::deque<Tenant> tenants_;
};

}  // namespace spindrift::sched
