#include "node/tap_change.hpp"

#include <algorithm>

#include "netlink/interfaces.hpp"

namespace spindrift::node {

TapChange::~TapChange() {
  try {
    for (const netlink::Prefix& prefix : added_) netlink::remove_address(next_.interface, prefix);
  } catch (const std::exception&) {
    return;  // The reason for the refusal matters more.
  }
}

void TapChange::prepare() {
  if (running_.addresses == next_.addresses) return;
  const auto tap = netlink::find_interface(next_.interface);
  for (const netlink::Prefix& prefix : next_.addresses) {
    if (tap && std::ranges::count(tap->addresses, prefix.address) > 0) continue;
    try {
      netlink::add_address(next_.interface, added_.emplace_back(prefix));
    } catch (const std::system_error& error) {
      throw config::UsageError{next_.origins.of("addresses") + ": " + error.what()};
    }
  }
}

void TapChange::commit() {
  added_.clear();
  if (running_.addresses == next_.addresses) return;
  for (const netlink::Prefix& prefix : running_.addresses) {
    if (std::ranges::count(next_.addresses, prefix) == 0)
      netlink::remove_address(next_.interface, prefix);
  }
  // The first address of an IPv4 subnet takes the others with it.
  for (const netlink::Prefix& prefix : next_.addresses)
    netlink::add_address(next_.interface, prefix);
}

}  // namespace spindrift::node
