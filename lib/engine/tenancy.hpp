// What makes a device a tenant on another's port. See doc/tenants.md.
#pragma once

#include <optional>
#include <vector>

#include "base/quota.hpp"
#include "base/units.hpp"
#include "wire/address.hpp"

namespace spindrift::engine {

struct Tenancy {
  /// A tenant has buffers of its own on each core, so that its silent peers hold up no other
  /// tenant.
  static constexpr std::size_t usual_buffers = 1024;
  static constexpr std::size_t max_on_a_port = 64;
  /// A tenant may take this much of the engine's address space. Without a limit it could take all,
  /// since memory that holds no ring costs a client nothing to offer.
  static constexpr std::uint64_t max_mapped_bytes = std::uint64_t{64} << 30;

  std::vector<wire::IpAddress> addresses{};
  std::optional<BitRate> rate_limit{};
  std::uint64_t max_qps = Quota::unlimited;
  std::uint64_t max_regions = Quota::unlimited;
  std::uint64_t max_ring_bytes = Quota::unlimited;
  /// This also counts whatever else takes one of the engine's descriptors or mappings, which all
  /// tenants share.
  std::uint64_t max_sockets = 1024;
  std::size_t buffers = usual_buffers;  // Its channels may hold so many in each direction.
};

/// The quotas that all applications on a device share.
struct Quotas {
  /// A device that is no tenant has no limits.
  void set_limits(const Tenancy& tenancy) {
    qps.set_limit(tenancy.max_qps);
    regions.set_limit(tenancy.max_regions);
    ring_bytes.set_limit(tenancy.max_ring_bytes);
    sockets.set_limit(tenancy.max_sockets);
    mapped_bytes.set_limit(Tenancy::max_mapped_bytes);
  }

  void for_each(auto&& visit) const {
    visit("queue_pairs", qps);
    visit("regions", regions);
    visit("ring_bytes", ring_bytes);
    visit("sockets", sockets);
  }

  Quota qps;
  Quota regions;  // Windows count as regions.
  Quota ring_bytes;
  Quota sockets;
  Quota mapped_bytes;
};

}  // namespace spindrift::engine
