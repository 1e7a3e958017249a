#include "engine/device.hpp"

#include <algorithm>

#include "base/allocation.hpp"
#include "transport/attributes.hpp"

namespace spindrift::engine {
namespace {

/// The modified EUI-64.
std::uint64_t guid_of(const wire::MacAddress& mac) {
  const std::array<std::uint8_t, 8> eui{
      static_cast<std::uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
  return wire::Reader{eui.data()}.u64();
}

}  // namespace

Device::Device(DeviceConfig config, net::RouteResolver& resolver, cm::Manager& manager,
               const Core::All& cores, std::span<net::PortQueue* const> ports)
    : config_(std::move(config)),
      resolver_(resolver),
      manager_(manager),
      guid_(guid_of(link_state().mac)) {
  gids_.update(link_state().addresses);
  for (net::PortQueue* port : ports) {
    slices_.push_back(std::make_unique<DeviceSlice>(*this, *cores.at(slices_.size()), *port));
  }
  manager.add_adapter(*this);
}

void Device::take_in(Device& tenant) {
  if (!shared_port_) shared_port_.emplace(*this);
  // They have one MAC address, so the filler in the middle of the EUI-64 tells them apart.
  tenant.guid_ ^= std::uint64_t{shared_port_->devices().size()} << 24;
  tenant.parent_ = this;
  shared_port_->add(tenant);
}

bool Device::has_short_cut_to(const Device& other, const wire::AddressPair& ends) const {
  const auto port_of = [](const Device& device) {
    return device.is_tenant() ? device.parent_ : &device;
  };
  if (port_of(*this) == port_of(other) && other.gids().index_of({ends.peer, ends.local.vlan}))
    return true;
  // The kernel would deliver between any two of a host's addresses, but VLANs keep tenants apart.
  const bool is_one_party = this == &other || (!is_tenant() && !other.is_tenant());
  return is_one_party && !ends.peer.is_link_local() &&
         std::ranges::count(other.addresses(), ends.peer, &wire::LocalAddress::ip) > 0;
}

congestion::LineProfile Device::link() const {
  return {link_state().rate, transport::mtu_bytes(mtu()), config_.min_round_trip, config_.lateness,
          config_.weight};
}

spray::Settings Device::channel_settings(const net::PortQueue& port) const {
  // A system call for each packet makes an acknowledgement that goes alone cost as much as a
  // message.
  constexpr Duration ack_delay_behind_a_kernel = 200us;
  return {.frame_limit = link_state().frame_limit,
          .link = link(),
          .algorithm = config_.channel_controller,
          .paths = config_.paths,
          .port_takes_runs = port.takes_runs(),
          .max_ack_delay = port.takes_runs() ? ack_delay_behind_a_kernel : Duration{},
          .may_hold_rc_acks = config_.outlives_applications};
}

std::vector<ibv_event_type> Device::update(net::LinkState link_state) {
  std::vector<ibv_event_type> events;
  GidTable gids = gids_;
  if (gids.update(link_state.addresses)) events.push_back(IBV_EVENT_GID_CHANGE);
  if (link_state.is_up != config_.link_state.is_up) {
    events.push_back(link_state.is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  }
  // Without memory nothing changes, so that the caller can try again.
  std::vector<spray::Settings> settings;
  settings.reserve(slices_.size());
  std::swap(config_.link_state, link_state);
  try {
    for (const auto& slice : slices_) settings.push_back(channel_settings(slice->port()));
  } catch (...) {
    config_.link_state = std::move(link_state);
    throw;
  }
  gids_ = std::move(gids);
  if (shared_port_) shared_port_->follow(config_.link_state);
  for (const auto& slice : slices_)
    slice->endpoint().set_settings(std::move(settings[slice->core().index]));
  return events;
}

void Device::raise(ibv_event_type event) { raise_all(listeners_, event); }

void Device::on_missing_telemetry() {
  if (has_missed_telemetry_.exchange(true)) return;
  const auto tell = [this] {
    const congestion::Algorithm fallback =
        config_.spray ? congestion::default_for_channels() : config_.plain_controller;
    config_.notify(config_.name + ": " + config_.channel_controller.name + " gets no telemetry " +
                   (config_.spray ? "from the fabric or the peer" : "over plain RoCEv2") + ", so " +
                   fallback.name + " is used there");
  };
  if (!try_allocating(tell)) has_missed_telemetry_ = false;
}

void Device::learn(const wire::AddressPair& ends, const std::optional<net::NextHop>& hop) {
  for (const auto& slice : slices_) {
    for (wire::Packet& frame : slice->next_hops().learn(ends, hop)) {
      slice->transmit(std::move(frame));
    }
  }
}

net::NextHops::Census Device::review_next_hops() {
  net::NextHops::Census census;
  for (const auto& slice : slices_) slice->next_hops().review(census);
  return census;
}

DeviceSlice& Device::least_loaded() const {
  return **std::ranges::min_element(slices_, {}, &DeviceSlice::users);
}

void Device::set_membership(const wire::IpAddress& group, QueuePair& member, bool is_member) {
  const bool was_member = std::ranges::count(groups_.members(group), &member) > 0;
  const auto is_of_its_family = [&](const wire::LocalAddress& address) {
    return address.ip.is_v4() == group.is_v4();
  };
  require(group.is_multicast() &&
              (was_member || (is_member && std::ranges::any_of(addresses(), is_of_its_family))),
          EINVAL);
  if (!is_member) return leave(group, member);
  if (!was_member) join(group, member);
}

void Device::join(const wire::IpAddress& group, QueuePair& member) {
  groups_.join(group, member);
  try {
    if (groups_.members(group).size() == 1) resolver_.set_membership(group, true);
  } catch (...) {
    groups_.leave(group, member);
    throw;
  }
}

void Device::leave(const wire::IpAddress& group, QueuePair& member) {
  groups_.leave(group, member);
  if (groups_.members(group).empty()) resolver_.set_membership(group, false);
}

std::optional<wire::AddressPair> Device::ends_for(std::size_t gid_index,
                                                  const wire::IpAddress& peer) const {
  const net::Gid* gid = gids_.at(gid_index);
  if (gid == nullptr || gid->address.ip.is_v4() != peer.is_v4()) return {};
  return wire::AddressPair{gid->address, peer};
}

std::uint8_t Device::traffic_class_for(std::uint8_t asked) const {
  const unsigned dscp = asked >> 2U;
  return static_cast<std::uint8_t>((dscp != 0 ? dscp : config_.dscp) << 2U);
}

std::uint8_t Device::gid_index(const wire::LocalAddress& address) const {
  return gids_.index_of(address).value_or(abi::gid_table_size);
}

std::optional<wire::LocalAddress> Device::source_for(const wire::IpAddress& peer,
                                                     std::uint32_t scope) const {
  return resolver_.source_for(peer, scope);
}

bool Device::has_route(const wire::AddressPair& ends) const {
  return ends.local.ip.is_v4() == ends.peer.is_v4() && resolver_.has_route(ends);
}

std::uint16_t Device::draw_management_port() const {
  return config_.paths.any_port(0, slices_.front()->core().random.next());
}

void Device::send_from(std::uint16_t port, const wire::AddressPair& ends,
                       std::uint8_t traffic_class, const wire::CmMessage& message) {
  DeviceSlice& first = *slices_.front();
  wire::Packet packet = first.pool().allocate();
  if (!packet) return;  // as if it were lost
  wire::write_cm_message(packet, message);
  first.route_to(ends, traffic_class_for(traffic_class)).send(std::move(packet), port);
}

void Device::send(const wire::AddressPair& ends, std::uint8_t traffic_class,
                  const wire::CmMessage& message) {
  send_from(draw_management_port(), ends, traffic_class, message);
}

void Device::send_after_last_ack(wire::Qpn qp, const wire::AddressPair& ends,
                                 std::uint8_t traffic_class, const wire::CmMessage& message) {
  const std::uint16_t port = draw_management_port();
  DeviceSlice& first = *slices_.front();
  if (const std::size_t core = wire::core_of(qp); core < slices_.size()) {
    const TimeWait::Entry* last = slices_[core]->time_wait().find(qp, first.now());
    if (last != nullptr && last->ends == ends) first.send_plain_ack(*last, port);
  }
  send_from(port, ends, traffic_class, message);
}

}  // namespace spindrift::engine
