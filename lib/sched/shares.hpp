// Tenants share one link by weight, whichever cores their queue pairs are on.
//
// All together are held just under the link's rate. The queue is then here, where turns can be
// given fairly, and not in the port, where every tenant's congestion control would back off alike.
// Turns go by start-time fair queueing: to the tenant that has sent least for its weight.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "sched/rate_limit.hpp"
#include "sched/tx_scheduler.hpp"

namespace spindrift::sched {

class Shares : NonMovable {
 public:
  /// One tenant's account, on which all cores draw.
  class alignas(64) Tenant : NonMovable {
   public:
    Tenant(double weight, std::optional<BitRate> limit);

    /// Any thread may call these two.
    void set(double weight, std::optional<BitRate> limit);
    double weight() const { return weight_.load(std::memory_order_relaxed); }

   private:
    friend class Shares;

    /// The cost is in virtual time, which wraps.
    std::int64_t cost_of(Bytes size) const;
    bool is_limited() const { return is_limited_.load(std::memory_order_acquire); }
    Instant allowed_from() const { return is_limited() ? limit_.paid_until() : Instant{}; }

    std::atomic<double> weight_ = 1;
    RateLimit limit_;
    std::atomic<std::uint64_t> finish_ = 0;         // Its latest turn ends at this virtual time.
    std::atomic<std::uint32_t> waiting_cores_ = 0;  // They have data that only the link holds back.
    std::atomic<bool> is_limited_ = false;
  };

  /// Each core serves the tenants through a scheduler of its own.
  class Scheduler {
   public:
    Scheduler(Shares& shares, unsigned core) : shares_(shares), core_bit_(1U << core) {}

    /// `sources` are the tenant's on this core. Throws, having added nothing, if there is no
    /// memory.
    void add(Tenant& tenant, TxScheduler& sources);
    void remove(const TxScheduler& sources);
    /// `time` is by the clock that all cores have in common, and `now` by this core's.
    void serve(Allowance& allowance, Instant time, Instant now);
    /// Returns how long it is until a tenant with data may send, or nothing if no tenant has any.
    std::optional<Duration> wait(Instant time) const;

   private:
    struct Entry {
      Tenant* tenant;
      TxScheduler* sources;
    };

    /// Returns when the link is open to this tenant.
    Instant opening_for(const Tenant& tenant) const;
    void note_demand(Instant time);

    Shares& shares_;
    std::uint32_t core_bit_;
    std::vector<Entry> entries_;
    /// It holds pairs of a lead and an entry's index.
    std::vector<std::pair<std::int64_t, std::size_t>> queue_;
  };

  /// `lateness` is how late a core may come round to a deadline.
  Shares(BitRate link, Duration lateness);

  void set_rate(BitRate link);

  /// Call it for everything that has gone onto the link, with its length there.
  void on_sent(Bytes size, Instant time) { link_.spend(size, time); }

 private:
  /// Returns how far the tenant is ahead of the virtual time, or with credit behind it.
  std::int64_t lead_of(const Tenant& tenant) const;
  void charge(Tenant& tenant, Bytes size, Instant time);

  RateLimit link_;
  Duration lateness_;
  std::atomic<std::uint64_t> virtual_time_ = 0;  // The latest turn started at this time.
};

}  // namespace spindrift::sched
