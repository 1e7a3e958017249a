#include "memory/keys.hpp"

#include <algorithm>
#include <utility>

#include "base/limits.hpp"
#include "base/mistake.hpp"
#include "base/refusal.hpp"

namespace spindrift::memory {
namespace {

constexpr std::uint32_t tag_mask = 0xff;
constexpr unsigned remote_stores = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned remote_access = remote_stores | IBV_ACCESS_REMOTE_READ;

constexpr std::uint32_t index_of(std::uint32_t key) { return key & ~tag_mask; }

/// A peer may store only where the application itself lets the adapter store.
constexpr bool may_grant(unsigned own, unsigned granted) {
  return (granted & remote_stores) == 0 || (own & IBV_ACCESS_LOCAL_WRITE) != 0;
}

void check(const Region& region) {
  constexpr unsigned supported = IBV_ACCESS_LOCAL_WRITE | remote_access | IBV_ACCESS_MW_BIND |
                                 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
                                 IBV_ACCESS_OPTIONAL_RANGE;
  require((region.access & ~supported) == 0, EOPNOTSUPP);
  if (const std::uint64_t start = std::max(region.address, region.iova);
      start + region.length < start) {
    fail_because(EINVAL, "a length of ", region.length, " from ", in_hex(start),
                 " wraps round the address space; check the length");
  }
  if (!may_grant(region.access, region.access)) {
    fail_because(EINVAL, "the access ", in_hex(region.access), " has IBV_ACCESS_REMOTE_",
                 (region.access & IBV_ACCESS_REMOTE_WRITE) != 0 ? "WRITE" : "ATOMIC",
                 "; add IBV_ACCESS_LOCAL_WRITE, which that needs");
  }
}

}  // namespace

std::optional<std::uint64_t> Region::locate(std::uint64_t start, std::uint64_t size) const {
  const std::uint64_t offset = start - iova;  // It wraps to a huge value if `start` lies below.
  if (offset > length || size > length - offset) return {};
  return address + offset;
}

Keys::Entry* Keys::find(std::uint32_t key) const { return entries_.find(index_of(key)); }

std::uint32_t Keys::add(const Region& extent, Kind kind, Random& random) {
  for (;;) {
    const auto key = static_cast<std::uint32_t>(random.secret());
    if (index_of(key) == 0 || index_of(key) == index_of(~0U) || find(key) != nullptr) continue;
    entries_.insert(index_of(key), std::make_unique<Entry>(extent, key, kind), synchronize_);
    return key;
  }
}

std::uint32_t Keys::add_region(const Region& region, Random& random) {
  check(region);
  require(region_count() < limits::max_mr, ENOMEM);
  return add(region, Kind::region, random);
}

const Region& Keys::region(std::uint32_t key) const {
  const Entry* entry = find(key);
  if (entry == nullptr || entry->kind != Kind::region || entry->key != key) {
    fail(ENOENT, "no such region");
  }
  return entry->extent;
}

Region Keys::retire_region(std::uint32_t key, std::unique_ptr<Entry> successor) {
  const Region before = region(key);
  std::uint32_t none = 0;
  if (!find(key)->windows.compare_exchange_strong(none, retired)) {
    fail_because(EBUSY, "the region with the key ", in_hex(key),
                 " still has a window bound to it; invalidate or deallocate that first");
  }
  entries_.replace(index_of(key), std::move(successor), synchronize_);
  return before;
}

Region Keys::replace_region(std::uint32_t key, const Region& region) {
  this->region(key);
  check(region);
  return retire_region(key, std::make_unique<Entry>(region, key));
}

Region Keys::remove_region(std::uint32_t key) { return retire_region(key, nullptr); }

std::uint32_t Keys::add_window(transport::PdId pd, ibv_mw_type type, Random& random) {
  require(window_count_ < limits::max_mw, ENOMEM);
  const std::uint32_t key =
      add({pd}, type == IBV_MW_TYPE_1 ? Kind::window_1 : Kind::window_2, random);
  ++window_count_;
  return key;
}

transport::PdId Keys::remove_window(std::uint32_t key) {
  Entry* window = find(key);
  if (window == nullptr || window->kind == Kind::region) fail(ENOENT, "no such window");
  transport::PdId pd{};
  entries_.replace(index_of(key), nullptr, [&] {
    synchronize_();
    pd = window->extent.pd;  // No core can reach the window any more.
    unbind(*window);
  });
  --window_count_;
  return pd;
}

transport::MaybeAddress Keys::translate(KeyUser user, const transport::Sge& sge,
                                        unsigned access) const {
  const Entry* entry = find(sge.key);
  if (entry == nullptr) return {};
  return entry->kind == Kind::region ? entry->translate(user, sge, access)
                                     : through_window(*entry, user, sge, access);
}

transport::MaybeAddress Keys::through_window(const Entry& window, KeyUser user,
                                             const transport::Sge& sge, unsigned access) const {
  const std::lock_guard lock{windows_mutex_};
  // A window has no local key, and one of type 2 serves only the queue pair that bound it.
  if ((access & remote_access) == 0 || (window.kind == Kind::window_2 && window.qp != user.qp))
    return {};
  return window.translate(user, sge, access);
}

transport::MaybeAddress Keys::Entry::translate(KeyUser user, const transport::Sge& sge,
                                               unsigned access) const {
  if (key != sge.key || extent.pd != user.pd || (extent.access & access) != access) return {};
  const auto address = extent.locate(sge.address, sge.length);
  if (!address) return {};
  const auto& pages = (bound_to != nullptr ? bound_to->extent : extent).pages;
  return {*address, pages ? &*pages : nullptr};
}

bool Keys::add_window_to(Entry& region) {
  for (std::uint32_t count = region.windows; count != retired;) {
    if (region.windows.compare_exchange_weak(count, count + 1)) return true;
  }
  return false;
}

void Keys::unbind(Entry& window) {
  if (window.bound_to != nullptr) --std::exchange(window.bound_to, nullptr)->windows;
  window.extent = {window.extent.pd};
}

bool Keys::bind(KeyUser user, const transport::WindowBinding& binding) {
  const std::lock_guard lock{windows_mutex_};
  Entry* window = find(binding.window);
  if (window == nullptr || window->kind == Kind::region || window->extent.pd != user.pd) {
    return false;
  }
  const bool is_zero_based = (binding.access & IBV_ACCESS_ZERO_BASED) != 0;
  if (window->kind == Kind::window_1 ? is_zero_based
                                     : window->bound_to != nullptr || binding.length == 0) {
    return false;
  }
  if (binding.length == 0) {
    unbind(*window);
  } else {
    Entry* region = find(binding.region);
    if (region == nullptr || region->key != binding.region || region->kind != Kind::region) {
      return false;
    }
    const Region& whole = region->extent;
    const auto address = whole.locate(binding.address, binding.length);
    if (!address || whole.pd != user.pd || (whole.access & IBV_ACCESS_MW_BIND) == 0 ||
        !may_grant(whole.access, binding.access) || !add_window_to(*region)) {
      return false;
    }
    unbind(*window);
    window->extent = {user.pd, *address, is_zero_based ? 0 : binding.address, binding.length,
                      binding.access & remote_access};
    window->bound_to = region;
    window->qp = user.qp;
  }
  window->key = index_of(window->key) | (binding.key & tag_mask);
  ++binds_[wire::core_of(user.qp)];
  return true;
}

bool Keys::invalidate(KeyUser user, std::uint32_t key) {
  const std::lock_guard lock{windows_mutex_};
  Entry* window = find(key);
  if (window == nullptr || window->key != key || window->kind != Kind::window_2 ||
      window->extent.pd != user.pd || (window->bound_to != nullptr && window->qp != user.qp)) {
    return false;
  }
  unbind(*window);
  return true;
}

}  // namespace spindrift::memory
