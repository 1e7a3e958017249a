#include "memory/keys.hpp"

#include <utility>

#include "base/limits.hpp"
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
  require(region.address + region.length >= region.address &&
              region.iova + region.length >= region.iova && may_grant(region.access, region.access),
          EINVAL);
}

auto* find(auto& entries, std::uint32_t key) {
  const auto found = entries.find(index_of(key));
  return found != entries.end() ? &found->second : nullptr;
}

}  // namespace

std::optional<std::uint64_t> Region::locate(std::uint64_t start, std::uint64_t size) const {
  const std::uint64_t offset = start - iova;  // huge if it lies below
  if (offset > length || size > length - offset) return {};
  return address + offset;
}

std::uint32_t Keys::add(Entry entry, Random& random) {
  for (;;) {
    entry.key = static_cast<std::uint32_t>(random.secret());
    const std::uint32_t index = index_of(entry.key);
    if (index != 0 && index != index_of(~0U) && entries_.try_emplace(index, entry).second) {
      return entry.key;
    }
  }
}

std::uint32_t Keys::add_region(const Region& region, Random& random) {
  check(region);
  require(region_count() < limits::max_mr, ENOMEM);
  return add({region}, random);
}

const Region& Keys::region(std::uint32_t key) const {
  const Entry* entry = find(entries_, key);
  if (entry == nullptr || entry->key != key || entry->kind != Kind::region) {
    fail(ENOENT, "no such region");
  }
  return entry->extent;
}

Region Keys::replace_region(std::uint32_t key, const Region& region) {
  const Region before = this->region(key);
  check(region);
  Entry& entry = entries_.at(index_of(key));
  require(entry.windows == 0, EBUSY);
  entry.extent = region;
  return before;
}

Region Keys::remove_region(std::uint32_t key) {
  const Region before = replace_region(key, {});
  entries_.erase(index_of(key));
  return before;
}

std::uint32_t Keys::add_window(transport::PdId pd, ibv_mw_type type, Random& random) {
  require(window_count_ < limits::max_mw, ENOMEM);
  const std::uint32_t key = add(
      {.extent = {pd}, .kind = type == IBV_MW_TYPE_1 ? Kind::window_1 : Kind::window_2}, random);
  ++window_count_;
  return key;
}

transport::PdId Keys::remove_window(std::uint32_t key) {
  Entry* window = find(entries_, key);
  if (window == nullptr || window->kind == Kind::region) fail(ENOENT, "no such window");
  const transport::PdId pd = window->extent.pd;
  unbind(*window);
  entries_.erase(index_of(key));
  --window_count_;
  return pd;
}

transport::MaybeAddress Keys::translate(KeyUser user, const transport::Sge& sge,
                                        unsigned access) const {
  const Entry* entry = find(entries_, sge.key);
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

void Keys::unbind(Entry& window) {
  if (window.bound_to != nullptr) --std::exchange(window.bound_to, nullptr)->windows;
  window.extent = {window.extent.pd};
}

bool Keys::bind(KeyUser user, const transport::WindowBinding& binding) {
  const std::lock_guard lock{windows_mutex_};
  Entry* window = find(entries_, binding.window);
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
    Entry* region = find(entries_, binding.region);
    if (region == nullptr || region->key != binding.region || region->kind != Kind::region) {
      return false;
    }
    const Region& whole = region->extent;
    const auto address = whole.locate(binding.address, binding.length);
    if (!address || whole.pd != user.pd || (whole.access & IBV_ACCESS_MW_BIND) == 0 ||
        !may_grant(whole.access, binding.access)) {
      return false;
    }
    unbind(*window);
    window->extent = {user.pd, *address, is_zero_based ? 0 : binding.address, binding.length,
                      binding.access & remote_access};
    window->bound_to = region;
    window->qp = user.qp;
    ++region->windows;
  }
  window->key = index_of(window->key) | (binding.key & tag_mask);
  bindings_.fetch_add(1, std::memory_order_relaxed);
  return true;
}

bool Keys::invalidate(KeyUser user, std::uint32_t key) {
  const std::lock_guard lock{windows_mutex_};
  Entry* window = find(entries_, key);
  if (window == nullptr || window->key != key || window->kind != Kind::window_2 ||
      window->extent.pd != user.pd || (window->bound_to != nullptr && window->qp != user.qp)) {
    return false;
  }
  unbind(*window);
  return true;
}

}  // namespace spindrift::memory
