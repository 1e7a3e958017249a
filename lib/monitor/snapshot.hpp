// What one viewer is shown of an engine, as plain values that refer to nothing in it.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/device.hpp"
#include "engine/queue_pair_status.hpp"
#include "fabric/fabric.hpp"

namespace spindrift::monitor {

struct Counter {
  const char* name;
  std::uint64_t value;
};

using Counters = std::vector<Counter>;

/// Returns a visitor for a for_each() of counters.
inline auto appending_to(Counters& counters) {
  return [&counters](const char* name, std::uint64_t value) { counters.push_back({name, value}); };
}

struct Snapshot {
  struct Slice {
    std::size_t qps = 0;
    Counters counters{};
    std::vector<spray::ChannelStatus> channels{};
  };

  struct QuotaUse {
    const char* name;
    std::uint64_t used;
    std::uint64_t limit;
    std::uint64_t refusals;
  };

  struct Device {
    engine::DeviceConfig config;
    engine::DeviceLink link;
    std::string parent{};  // Only a tenant has one.
    std::vector<QuotaUse> quotas{};
    std::size_t multicast_groups = 0;
    Counters link_counters{};
    std::vector<Slice> slices{};
    std::vector<wire::KeyId> keys{};
    std::vector<handshake::PeerStatus> peers{};
    std::vector<net::Diagnosis> diagnoses{};
  };

  struct Client {
    pid_t process;
    std::string command;
    std::string device;
    std::string copy_method;
    std::size_t regions;
    std::vector<engine::QueuePairStatus> qps;
    bool is_hosts = false;  // It runs on a card's host.
  };

  struct Core {
    std::uint64_t messages;
    Duration max_message_cpu_time;
  };

  struct ConnectionManager {
    std::size_t channels = 0;
    std::size_t ids = 0;
    std::size_t listeners = 0;
    std::size_t connections = 0;
    Counters counters{};
  };

  /// Returns about how many objects its JSON will have.
  std::size_t rows() const;

  bool lists_qps = false;
  bool lists_paths = false;
  bool is_for_host = false;  // The viewer is on another machine, which has this one as its card.
  pid_t process = 0;
  std::size_t heap_bytes = 0;
  std::vector<Core> cores{};
  std::vector<Device> devices{};
  std::vector<Client> clients{};
  // It counts clients by the way in which their memory was reached.
  std::map<std::string, std::uint64_t> opened{};
  ConnectionManager cm{};
  std::optional<fabric::Counters> fabric{};
};

inline std::size_t Snapshot::rows() const {
  std::size_t count = clients.size();
  for (const Client& client : clients) count += lists_qps ? client.qps.size() : 0;
  for (const Device& device : devices) {
    count += device.peers.size();
    for (const Slice& slice : device.slices) {
      for (const spray::ChannelStatus& channel : slice.channels)
        count += 1 + (lists_paths ? channel.paths.size() : 0);
    }
  }
  return count;
}

}  // namespace spindrift::monitor
