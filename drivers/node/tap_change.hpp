#pragma once

#include <vector>

#include "node/config/config.hpp"

namespace spindrift::node {

/// Gives the TAP of a port that DPDK owns the addresses of a new configuration. Any other port has
/// none there.
class TapChange : NonMovable {
 public:
  TapChange(const DeviceSettings& running, const DeviceSettings& next)
      : running_(running), next_(next) {}
  /// The new addresses go again, unless it has been committed.
  ~TapChange();

  /// Adds the new addresses. Throws UsageError if the kernel refuses one.
  void prepare();
  /// Removes the old ones.
  void commit();

 private:
  const DeviceSettings& running_;
  const DeviceSettings& next_;
  std::vector<netlink::Prefix> added_;
};

}  // namespace spindrift::node
