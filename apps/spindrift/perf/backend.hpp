// One end's way to the other: a DPDK port of the user's, or the lab's fabric.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "fabric/trunk.hpp"
#include "net/port_queue.hpp"
#include "net/route_resolver.hpp"
#include "perf/settings.hpp"

namespace spindrift::app::perf {

using wire::CoreIndex;

/// Also its host on the fabric.
enum class Side : std::uint8_t { server, client };

struct PortInfo {
  std::string description;
  wire::IpAddress address;
  wire::MacAddress mac{};
  std::optional<wire::MacAddress> next_hop{};  // if it is not the peer itself
  std::optional<BitRate> rate{};
  std::vector<net::PortQueue*> ports{};  // one for each core
  std::vector<unsigned> cpus{};          // one for each core, or none if they have to share
  bool has_growing_pool = false;
};

/// Of a server's targets. They count up in the last byte but one, where a client's does not differ.
inline wire::IpAddress target_address(wire::IpAddress first, std::uint32_t index) {
  first.bytes[first.bytes.size() - 2] += static_cast<std::uint8_t>(index);
  return first;
}

/// A process can have one, once.
class Backend : public Interface {
 public:
  /// Before each run. It ends the use of the last run's ports.
  virtual PortInfo prepare(const Settings& settings) = 0;
  virtual bool is_emulated() const { return false; }

  // For a core.
  /// Moves frames behind its port. Returns whether there were any.
  virtual bool pump(CoreIndex /*core*/, Instant /*now*/) { return false; }
  /// Whether frames that its port has taken wait for the peer to make room.
  virtual bool is_backed_up(CoreIndex /*core*/) const { return false; }
};

std::unique_ptr<Backend> open_port(const Placement& placement);

/// One for each core. Make them before the fork that parts the two ends.
using Trunks = std::deque<fabric::Trunk>;
Trunks create_trunks(std::uint32_t cores);
/// The trunks must outlive it.
std::unique_ptr<Backend> join_fabric(Trunks& trunks, Side side);

}  // namespace spindrift::app::perf
