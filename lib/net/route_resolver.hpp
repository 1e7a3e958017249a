// What a device needs to know of its link and of the routes to its peers. On a real network the
// kernel supplies both.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/non_movable.hpp"
#include "base/units.hpp"
#include "wire/address.hpp"
#include "wire/frame.hpp"
#include "wire/segment.hpp"

namespace spindrift::engine {
class Device;
}

namespace spindrift::net {

struct Gid {
  wire::LocalAddress address;
  std::string interface;

  bool operator==(const Gid&) const = default;
};

/// Something that an operator should mend. The log and `doctor` both show it.
struct Trouble {
  std::string cause;
  std::string remedy;

  bool operator==(const Trouble&) const = default;
  std::string to_string() const { return cause + ". Fix: " + remedy; }
};

/// The state of a device's link.
struct LinkState {
  std::string interface = "lo";
  bool is_up = true;
  wire::MacAddress mac{};
  std::uint16_t frame_limit = 4200;  // the largest IP packet
  ibv_mtu mtu = IBV_MTU_4096;
  BitRate rate = BitRate::gigabits(100);
  bool is_rate_assumed = false;  // The link does not report its rate.
  std::vector<Gid> addresses{};
  std::vector<wire::MacAddress> other_macs{};  // The host may answer ARP with these too.
  std::optional<Trouble> trouble{};  // It keeps the port from serving some or all of them.

  bool operator==(const LinkState&) const = default;

  static LinkState emulated(const wire::IpAddress& address) {
    return {.mac = wire::emulated_mac(address), .addresses = {{{address}, "lo"}}};
  }
};

/// Returns none if not even the smallest RoCE MTU fits.
std::optional<ibv_mtu> max_mtu_within(std::size_t frame_limit, std::size_t sealing_overhead = 0);

struct NextHop {
  wire::MacAddress mac{};
  engine::Device* local = nullptr;  // It is set if a device of this engine has the address.

  bool operator==(const NextHop&) const = default;
};

/// A queue pair that has run out of retries, or whose peer makes no sense of its packets.
struct Silence {
  wire::AddressPair ends;
  ibv_mtu mtu = IBV_MTU_256;
  std::uint16_t peer_frame_limit = 0;  // It is known if a channel to the peer is open.
  bool has_timed_out = true;
};

/// What has been found out about a peer.
struct Diagnosis {
  Duration age{};
  std::string text;
};

class RouteResolver : public Interface {
 public:
  // These are for the control thread.
  /// Returns the device's address from which the routes to a peer lead. `scope` is the interface of
  /// a link-local peer, or 0.
  virtual std::optional<wire::LocalAddress> source_for(const wire::IpAddress& peer,
                                                       std::uint32_t scope) = 0;
  virtual bool has_route(const wire::AddressPair& ends) = 0;
  /// Returns false while the next hop to the peer has not answered, and has it asked for.
  virtual bool seek_neighbour(const wire::AddressPair& /*ends*/) { return true; }
  virtual void set_membership(const wire::IpAddress& /*group*/, bool /*is_member*/) {}
  virtual std::vector<Diagnosis> recent_diagnoses() const { return {}; }

  // Any core may call these two, which do not wait.
  /// Returns nothing if the answer is to come later, through Device::learn().
  virtual std::optional<NextHop> find_next_hop(const wire::AddressPair& ends) = 0;
  virtual void diagnose(const Silence& /*silence*/) {}
};

/// The resolver of the lab and the simulator, where a host has one address and its MAC address
/// follows from it.
class EmulatedResolver final : public RouteResolver {
 public:
  using HasHost = std::function<bool(const wire::IpAddress&)>;

  EmulatedResolver(const wire::IpAddress& address, HasHost has_host)
      : address_{address}, has_host_(std::move(has_host)) {}

  std::optional<wire::LocalAddress> source_for(const wire::IpAddress& peer,
                                               std::uint32_t scope) override;
  bool has_route(const wire::AddressPair& ends) override;
  std::optional<NextHop> find_next_hop(const wire::AddressPair& ends) override;

 private:
  wire::LocalAddress address_;
  HasHost has_host_;
};

}  // namespace spindrift::net
