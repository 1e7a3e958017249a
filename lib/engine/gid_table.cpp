#include "engine/gid_table.hpp"

#include <algorithm>

namespace spindrift::engine {
namespace {

/// A lower rank is more useful.
int rank(const std::optional<net::Gid>& gid) {
  if (!gid) return 3;
  if (gid->address.ip.is_v4()) return 0;
  return gid->address.ip.is_link_local() ? 2 : 1;
}

}  // namespace

bool GidTable::update(std::vector<net::Gid> addresses) {
  const auto before = slots_;
  for (std::optional<net::Gid>& slot : slots_) {
    if (slot && std::erase(addresses, *slot) == 0) slot.reset();
  }
  std::ranges::stable_sort(addresses, {}, rank);
  for (net::Gid& added : addresses) {
    auto* free = std::ranges::find(slots_, std::optional<net::Gid>{});
    if (free != slots_.end()) {
      *free = std::move(added);
    } else if (rank(added) < rank(*std::ranges::min_element(slots_, {}, rank))) {
      slots_.back() = std::move(added);  // A table full of IPv6 still makes room for IPv4.
    }
  }
  std::swap(slots_.front(), *std::ranges::min_element(slots_, {}, rank));

  addresses_.clear();
  for (const std::optional<net::Gid>& slot : slots_) {
    if (slot) addresses_.push_back(slot->address);
  }
  return slots_ != before;
}

std::optional<std::uint8_t> GidTable::index_of(const wire::LocalAddress& address) const {
  const auto* found = std::ranges::find_if(slots_, [&](const std::optional<net::Gid>& slot) {
    return slot && slot->address == address;
  });
  if (found == slots_.end()) return {};
  const auto slot = found - slots_.begin();
  return slot < 2 ? 2 * slot : slot + 2;
}

}  // namespace spindrift::engine
