// Traffic is what one end's cores do during a run.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/engine.hpp"
#include "memory/address_space.hpp"
#include "os/mapping.hpp"
#include "perf/port.hpp"
#include "perf/tally.hpp"

namespace spindrift::perf {

/// Requests need to know this of the device that they go to.
struct Target {
  wire::IpAddress address{};
  std::vector<std::uint32_t> qps{};
  std::uint64_t buffers = 0;
  std::uint32_t key = 0;
};

/// Each end has to know this of the other.
struct PeerInfo {
  wire::MacAddress mac{};
  std::uint32_t cores = 0;
  std::vector<Target> targets{};    // Only a server of storage has more than one.
  std::vector<wire::KeyId> keys{};  // It uses the first, if it has any.

  const wire::IpAddress& address() const { return targets.front().address; }
};

struct Plan {
  Settings settings;
  std::uint64_t seed;  // It is the same at both ends, and new for each run.
  Side side;
  PortInfo port;

  bool initiates() const { return side == Side::client || settings.is_bidirectional; }
  bool answers() const { return side == Side::server || settings.is_bidirectional; }
  std::unique_ptr<memory::AddressSpace> reach_memory() const;
};

/// These are zeroed, and in memory from the start.
class Buffers {
 public:
  explicit Buffers(std::size_t size);

  std::span<std::uint8_t> bytes() const {
    return {reinterpret_cast<std::uint8_t*>(mapping_.bytes().data()), mapping_.bytes().size()};
  }
  std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes().data()); }

 private:
  os::Mapping mapping_;
};

/// This is the real time after the engine's part of a burst, when its completions are there and
/// nothing has been posted yet. A burst that has no use for it does not read the clock.
class BurstTime {
 public:
  RealTime operator()() {
    if (time_ == RealTime{}) time_ = RealClock::now();
    return time_;
  }

 private:
  RealTime time_;
};

class Traffic : public Interface {
 public:
  /// Replaces the target, which has only the port's address.
  virtual void describe(PeerInfo& /*own*/) const {}
  virtual void connect(const PeerInfo& peer) = 0;

  /// A core calls this after each burst of the engine. Returns whether it has moved frames itself.
  /// Throws if a request fails or data is wrong.
  virtual bool step(CoreIndex /*core*/, Tally& /*tally*/) { return false; }
};

// The plan, the engine and the port must outlive these.
std::unique_ptr<Traffic> create_verbs_traffic(const Plan& plan, engine::Engine& engine);
std::unique_ptr<Traffic> create_storage_traffic(const Plan& plan, engine::Engine& engine);
std::unique_ptr<Traffic> create_raw_traffic(const Plan& plan, const Port& port);

}  // namespace spindrift::perf
