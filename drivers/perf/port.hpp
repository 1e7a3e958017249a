// A port is one end's way to the other: a DPDK port of the user's, or the lab's fabric.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "fabric/trunk.hpp"
#include "net/driver_queue.hpp"
#include "net/route_resolver.hpp"
#include "perf/settings.hpp"

namespace spindrift::perf {

using wire::CoreIndex;

/// A side's number is also that of its host on the fabric.
enum class Side : std::uint8_t { server, client };

struct PortInfo {
  std::string description;
  wire::IpAddress address;
  wire::MacAddress mac{};
  std::optional<wire::MacAddress> next_hop{};  // Without it, frames go straight to the peer.
  std::optional<BitRate> rate{};
  std::vector<net::DriverQueue*> ports{};  // Each core has one.
  std::vector<unsigned> cpus{};            // Each core has one, unless they have to share.
  bool has_growing_pool = false;
  node::KeyFile key_file{};
};

/// A server's targets count up in the last byte but one, which keeps them clear of the client.
inline wire::IpAddress target_address(wire::IpAddress first, std::uint32_t index) {
  first.bytes[first.bytes.size() - 2] += static_cast<std::uint8_t>(index);
  return first;
}

/// A process can have one, once.
class Port : public Interface {
 public:
  /// This comes before each run, and ends the use of the last run's ports.
  virtual PortInfo prepare(const Settings& settings) = 0;
  virtual bool is_emulated() const { return false; }

  // A core calls the rest.
  /// Moves frames behind its port. Returns whether there were any.
  virtual bool pump(CoreIndex /*core*/, Instant /*now*/) { return false; }
  /// Returns whether frames that its port has taken wait for the peer to make room.
  virtual bool is_backed_up(CoreIndex /*core*/) const { return false; }
};

std::unique_ptr<Port> open_port(const Placement& placement);

/// Each core has a trunk. Make them before the fork that parts the two ends.
using Trunks = std::deque<fabric::Trunk>;
Trunks create_trunks(std::uint32_t cores);
/// The trunks must outlive it.
std::unique_ptr<Port> join_fabric(Trunks& trunks, Side side, const node::KeyFile& key_file);

}  // namespace spindrift::perf
