// This file has what the connection manager needs from outside.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <span>

#include "base/non_movable.hpp"
#include "base/random.hpp"
#include "base/timer.hpp"
#include "wire/cm_message.hpp"
#include "wire/segment.hpp"

namespace spindrift::cm {

/// Several engines may know a device that only one of them can use at a time.
enum class Tenure : std::uint8_t { ours, free, taken };

/// An adapter is a device with its QP1, which carries the CM's MADs.
class Adapter : public Interface {
 public:
  virtual Tenure tenure() const { return Tenure::ours; }
  /// Returns whether the device is now ours.
  virtual bool claim() { return true; }
  /// The most useful address comes first.
  virtual std::span<const wire::LocalAddress> addresses() const = 0;
  /// Returns one past the table for an address that has gone.
  virtual std::uint8_t gid_index(const wire::LocalAddress& address) const = 0;
  virtual std::uint64_t guid() const = 0;
  virtual ibv_mtu mtu() const = 0;
  /// Returns its address that the routes to a peer lead from. `scope` is as in a socket address.
  virtual std::optional<wire::LocalAddress> source_for(const wire::IpAddress& peer,
                                                       std::uint32_t scope) const = 0;
  virtual bool has_route(const wire::AddressPair& ends) const = 0;
  /// Returns false while the next hop to the peer has not answered, and has it asked for.
  virtual bool seek_neighbour(const wire::AddressPair& ends) = 0;
  /// The next hop has not answered in time, which the operator may want to know.
  virtual void on_absent_neighbour(const wire::AddressPair& ends) = 0;
  virtual bool has_multicast() const { return true; }
  virtual void send(const wire::AddressPair& ends, std::uint8_t traffic_class,
                    const wire::CmMessage& message) = 0;
  /// Sends the message behind that queue pair's last ACK and on its path. A peer that heard of the
  /// disconnection first would flush requests that were delivered.
  virtual void send_after_last_ack(wire::Qpn qp, const wire::AddressPair& ends,
                                   std::uint8_t traffic_class, const wire::CmMessage& message) = 0;
};

struct Counters {
  std::uint64_t requests_sent = 0;
  std::uint64_t requests_received = 0;
  std::uint64_t established = 0;
  std::uint64_t rejects_sent = 0;
  std::uint64_t resent = 0;
  std::uint64_t timeouts = 0;
  std::uint64_t ignored = 0;

  void for_each(auto&& visit) const {
    visit("requests_sent", requests_sent);
    visit("requests_received", requests_received);
    visit("established", established);
    visit("rejects_sent", rejects_sent);
    visit("resent", resent);
    visit("timeouts", timeouts);
    visit("ignored", ignored);
  }
};

struct Context {
  const Instant& now;
  TimerQueue& timers;
  Random& random;
  std::uint64_t& allocation_failures;
  Counters counters{};
};

}  // namespace spindrift::cm
