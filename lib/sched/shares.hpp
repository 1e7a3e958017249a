// Tenants share one link by weight, whichever cores their queue pairs are on.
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
  /// Each core serves the tenants through a scheduler of its own.
  class Scheduler {
   public:
    Scheduler(Shares& shares, unsigned core) : shares_(shares), core_bit_(1U << core) {}

    /// Call it in the order in which the tenants were added.
    void add(TxScheduler& tenant) {
      queue_.reserve(schedulers_.size() + 1);  // serve() then needs no memory.
      schedulers_.push_back(&tenant);
    }
    /// `time` is by the clock that all cores have in common, and `now` by this core's.
    void serve(Allowance& allowance, Instant time, Instant now);
    /// Returns how long it is until a tenant with data may send, or nothing if no tenant has any.
    std::optional<Duration> wait(Instant time) const;

   private:
    /// Returns when the link is open to this tenant.
    Instant opening_for(std::size_t tenant) const;
    void note_demand(Instant time);

    Shares& shares_;
    std::uint32_t core_bit_;
    std::vector<TxScheduler*> schedulers_;
    /// It holds pairs of a lead and a tenant.
    std::vector<std::pair<std::int64_t, std::size_t>> queue_;
  };

  /// `lateness` is how late a core may come round to a deadline.
  Shares(BitRate link, Duration lateness);

  /// Call it only while no core uses the shares.
  void add(double weight, std::optional<BitRate> limit);
  void set_rate(BitRate link);

  /// Call it for everything that has gone onto the link, with its length there.
  void on_sent(Bytes size, Instant time) { link_.spend(size, time); }

 private:
  struct alignas(64) Tenant {
    Tenant(double its_weight, std::optional<BitRate> rate);
    /// The cost is in virtual time, which wraps.
    std::int64_t cost_of(Bytes size) const;
    Instant allowed_from() const { return limit ? limit->paid_until() : Instant{}; }

    double weight;
    std::optional<RateLimit> limit;
    std::atomic<std::uint64_t> finish = 0;         // Its latest turn ends at this virtual time.
    std::atomic<std::uint32_t> waiting_cores = 0;  // They have data that only the link holds back.
  };

  /// Returns how far the tenant is ahead of the virtual time, or with credit behind it.
  std::int64_t lead_of(const Tenant& tenant) const;
  void charge(Tenant& tenant, Bytes size, Instant time);

  RateLimit link_;
  Duration lateness_;
  std::atomic<std::uint64_t> virtual_time_ = 0;  // The latest turn started at this time.
  std::deque<Tenant> tenants_;
};

}  // namespace spindrift::sched
