#include "sched/shares.hpp"

namespace spindrift::sched {
namespace {

constexpr double used_of_link = 0.99;
/// A tenant whose core or application was away for a moment can catch up by this much.
constexpr Bytes max_credit = 256 << 10;
/// No turn is so long, so such a lead is an idle tenant's, left from before the time wrapped.
constexpr Bytes max_lead = 64 << 20;
/// Bursts are no harm here, and a limit should not be missed for a late wake-up.
constexpr Duration depth_of_limits = 2ms;

BitRate usable(BitRate link) { return BitRate{used_of_link * link.bits_per_second()}; }

/// A core that is late for half of this loses its tenant's turn to other cores. On a slow link a
/// burst of that length is small, so it can be longer than a scheduler's usual delay.
Duration depth_for(BitRate link, Duration lateness) {
  constexpr Bytes small_burst = 32 << 10;
  return lateness == Duration{} ? 1us : std::max(4 * lateness, link.time_for(small_burst));
}

}  // namespace

Shares::Tenant::Tenant(double weight, std::optional<BitRate> limit)
    : limit_(BitRate{0}, depth_of_limits) {
  set(weight, limit);
}

void Shares::Tenant::set(double weight, std::optional<BitRate> limit) {
  weight_ = weight;
  if (limit) limit_.set(*limit, depth_of_limits);
  is_limited_ = limit.has_value();
}

std::int64_t Shares::Tenant::cost_of(Bytes size) const {
  return static_cast<std::int64_t>(static_cast<double>(size) * 65536 / weight());
}

Shares::Shares(BitRate link, Duration lateness)
    : link_(usable(link), depth_for(link, lateness)), lateness_(lateness) {}

void Shares::set_rate(BitRate link) { link_.set(usable(link), depth_for(link, lateness_)); }

std::int64_t Shares::lead_of(const Tenant& tenant) const {
  const auto lead = static_cast<std::int64_t>(tenant.finish_.load(std::memory_order_relaxed) -
                                              virtual_time_.load(std::memory_order_relaxed));
  const std::int64_t least = -tenant.cost_of(max_credit);
  return lead > tenant.cost_of(max_lead) ? least : std::max(lead, least);
}

/// Two cores that do this at once may lose one's turn, which the tenant then has for nothing.
void Shares::charge(Tenant& tenant, Bytes size, Instant time) {
  const std::int64_t lead = lead_of(tenant);
  const std::uint64_t start = virtual_time_.load(std::memory_order_relaxed) + lead;
  if (lead > 0) virtual_time_.store(start, std::memory_order_relaxed);
  tenant.finish_.store(start + tenant.cost_of(size), std::memory_order_relaxed);
  if (tenant.is_limited()) tenant.limit_.spend(size, time);
}

void Shares::Scheduler::add(Tenant& tenant, TxScheduler& sources) {
  queue_.reserve(entries_.size() + 1);  // serve() then needs no memory.
  entries_.push_back({&tenant, &sources});
}

void Shares::Scheduler::remove(const TxScheduler& sources) {
  const auto found = std::ranges::find(entries_, &sources, &Entry::sources);
  if (found == entries_.end()) return;
  found->tenant->waiting_cores_.fetch_and(~core_bit_, std::memory_order_relaxed);
  entries_.erase(found);
}

/// A tenant that is ahead of one on another core takes only what that one leaves unused.
Instant Shares::Scheduler::opening_for(const Tenant& tenant) const {
  const std::int64_t lead = shares_.lead_of(tenant);
  const bool must_yield = std::ranges::any_of(entries_, [&](const Entry& other) {
    return (other.tenant->waiting_cores_.load(std::memory_order_relaxed) & ~core_bit_) != 0 &&
           shares_.lead_of(*other.tenant) < lead;
  });
  return shares_.link_.paid_until() + (must_yield ? shares_.link_.depth() / 2 : Duration{});
}

void Shares::Scheduler::serve(Allowance& allowance, Instant time, Instant now) {
  queue_.clear();
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const auto [tenant, sources] = entries_[index];
    Allowance exempt{0, allowance.packets};
    sources->serve(exempt, now);
    allowance.packets = exempt.packets;
    if (sources->demand().data) queue_.emplace_back(shares_.lead_of(*tenant), index);
  }
  std::ranges::sort(queue_);
  allowance.bytes = std::min(allowance.bytes, shares_.link_.credit(time));
  for (const auto& [lead, index] : queue_) {
    const auto [tenant, sources] = entries_[index];
    if (!allowance.permits_data() || time < opening_for(*tenant)) break;
    const Bytes granted = std::min(
        allowance.bytes, tenant->is_limited() ? tenant->limit_.credit(time) : allowance.bytes);
    Allowance turn{granted, allowance.packets};
    sources->serve(turn, now);
    allowance = {allowance.bytes - (granted - turn.bytes), turn.packets};
    if (turn.bytes != granted) shares_.charge(*tenant, granted - turn.bytes, time);
  }
  note_demand(time);
}

void Shares::Scheduler::note_demand(Instant time) {
  for (const auto& [tenant, sources] : entries_) {
    const bool is_waiting = sources->demand().data && time >= tenant->allowed_from();
    if (is_waiting != ((tenant->waiting_cores_.load(std::memory_order_relaxed) & core_bit_) != 0))
      tenant->waiting_cores_.fetch_xor(core_bit_, std::memory_order_relaxed);
  }
}

std::optional<Duration> Shares::Scheduler::wait(Instant time) const {
  Instant first = never;
  for (const auto& [tenant, sources] : entries_) {
    if (!sources->demand().data) continue;
    first = std::min(first, std::max(opening_for(*tenant), tenant->allowed_from()));
  }
  return first != never ? std::optional{first - time} : std::nullopt;
}

}  // namespace spindrift::sched
