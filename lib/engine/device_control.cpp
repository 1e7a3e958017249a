// What the control thread does to a device. It reaches the slices by messages.
#include <algorithm>

#include "base/limits.hpp"
#include "base/mistake.hpp"
#include "engine/device.hpp"

namespace spindrift::engine {

void Device::on_each_slice(auto&& message) const {
  for (const auto& slice : slices_) control_.call(slice->core().index, [&] { message(*slice); });
}

void Device::join_cores() {
  on_each_slice([&](DeviceSlice& slice) { slice.join_core(*share_); });
  if (config_.tenancy) set_tenancy(*config_.tenancy);
}

void Device::leave_cores() {
  // Slices hand frames to each other, so none is freed until all have left.
  on_each_slice([](DeviceSlice& slice) { slice.leave_core(); });
  for (std::unique_ptr<DeviceSlice>& slice : slices_) {
    const CoreIndex core = slice->core().index;
    while (control_.call(core, [&] { return slice->shed_some(); })) {
    }
    control_.call(core, [&] { slice.reset(); });
  }
  control_.withdraw(posts_);
  keys_.withdraw_posts();
  port_.give_back_place(place_);
}

void Device::forget_short_cuts_to(const Device& other) {
  on_each_slice([&](DeviceSlice& slice) { slice.next_hops().forget_short_cuts_to(other); });
}

void Device::set_weight(double weight) {
  config_.weight = weight;
  share_->set(weight, rate_limit());
  give_to_slices(settings_for_slices(link_state()));
}

void Device::set_tenancy(Tenancy tenancy) {
  Tenancy& own = config_.tenancy.value();
  own = std::move(tenancy);
  quotas_.set_limits(own);
  share_->set(config_.weight, own.rate_limit);
  // This also wakes a core that sleeps until the old limit lets it send.
  on_each_slice([&](DeviceSlice& slice) { slice.set_tenancy(own); });
}

std::vector<spray::Settings> Device::settings_for_slices(const net::LinkState& link) const {
  std::vector<spray::Settings> settings;
  settings.reserve(slices_.size());
  for (const auto& slice : slices_) settings.push_back(channel_settings(link, slice->driver()));
  return settings;
}

void Device::give_to_slices(std::vector<spray::Settings> settings) {
  on_each_slice([&](DeviceSlice& slice) {
    slice.endpoint().set_settings(std::move(settings[slice.core().index]));
  });
}

std::vector<ibv_event_type> Device::update(net::LinkState link_state) {
  auto next = std::make_unique<DeviceLink>(DeviceLink{std::move(link_state), link_->gids});
  std::vector<ibv_event_type> events;
  if (next->gids.update(next->state.addresses)) events.push_back(IBV_EVENT_GID_CHANGE);
  if (next->state.is_up != link_->state.is_up)
    events.push_back(next->state.is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  // Without memory nothing changes, so that the caller can try again.
  std::vector<spray::Settings> settings = settings_for_slices(next->state);
  link_.replace(std::move(next), [this] { control_.synchronize(); });
  if (!is_tenant()) port_.follow(link_->state);
  give_to_slices(std::move(settings));
  return events;
}

void Device::raise(ibv_event_type event) { raise_all(listeners_, event); }

void Device::learn(const wire::AddressPair& ends, const std::optional<net::NextHop>& hop) {
  on_each_slice([&](DeviceSlice& slice) {
    for (wire::Packet& frame : slice.next_hops().learn(ends, hop)) slice.transmit(std::move(frame));
  });
}

net::NextHops::Census Device::review_next_hops() {
  net::NextHops::Census census;
  for (const auto& slice : slices_) {
    do {
      control_.call(slice->core().index,
                    [&] { slice->next_hops().review(census, ControlPlane::max_slice); });
    } while (census.next);
  }
  return census;
}

std::vector<spray::ChannelStatus> Device::list_channels(CoreIndex core) const {
  // Each channel's status lists up to some hundred paths, so a message reads only a few.
  constexpr std::size_t max_slice = 16;
  std::vector<spray::ChannelStatus> all;
  for (bool has_more = true; has_more;) {
    const auto after = all.empty() ? std::nullopt : std::optional{all.back().key};
    std::vector<spray::ChannelStatus> some =
        control_.call(core, [&] { return slices_[core]->endpoint().status(after, max_slice); });
    has_more = some.size() == max_slice;
    std::ranges::move(some, std::back_inserter(all));
  }
  return all;
}

DeviceSlice& Device::least_loaded() const {
  return **std::ranges::min_element(slices_, {}, &DeviceSlice::users);
}

// ---- Multicast

void Device::set_membership(const wire::IpAddress& group, wire::Qpn member, bool is_member) {
  if (is_member && !has_multicast())
    fail_because(EOPNOTSUPP, "a device with a key has no multicast; use one without");
  const bool was_member = std::ranges::count(groups_.members(group), member) > 0;
  const auto is_of_its_family = [&](const wire::LocalAddress& address) {
    return address.ip.is_v4() == group.is_v4();
  };
  if (!group.is_multicast()) {
    fail_because(EINVAL, "the GID ", group.to_string(),
                 " is no multicast group; expected one in ff00::/8, or mapped from 224.0.0.0/4");
  }
  if (!was_member && !is_member)
    fail_because(EINVAL, "the queue pair is not attached to the group ", group.to_string());
  if (!was_member && std::ranges::none_of(addresses(), is_of_its_family)) {
    fail_because(EINVAL, "the device has no address in the family of the group ", group.to_string(),
                 "; expected a group in the family of one of its GIDs");
  }
  if (!is_member) return leave(group, member);
  if (!was_member) join(group, member);
}

void Device::join(const wire::IpAddress& group, wire::Qpn member) {
  const bool is_new = groups_.members(group).empty();
  require(is_new ? groups_.size() < limits::multicast_groups
                 : groups_.members(group).size() < limits::group_members,
          ENOMEM);
  // Each group takes a socket of the kernel's.
  group_sockets_.exchange(0, is_new ? 1 : 0, [&] { groups_.join(group, member); });
  try {
    memberships_.emplace(member, group);
    on_each_slice([&](DeviceSlice& slice) { slice.groups().join(group, member); });
    if (is_new) resolver_.set_membership(group, true);
  } catch (...) {
    leave(group, member);
    throw;
  }
}

void Device::leave(const wire::IpAddress& group, wire::Qpn member) {
  on_each_slice([&](DeviceSlice& slice) { slice.groups().leave(group, member); });
  memberships_.erase({member, group});
  groups_.leave(group, member);
  if (!groups_.members(group).empty()) return;
  group_sockets_.give_back(1);
  resolver_.set_membership(group, false);
}

std::optional<wire::IpAddress> Device::any_group_of(wire::Qpn member) const {
  const auto first = memberships_.lower_bound({member, {}});
  if (first == memberships_.end() || first->first != member) return {};
  return first->second;
}

// ---- The connection manager's adapter

cm::Tenure Device::tenure() const {
  if (config_.claim == nullptr) return cm::Tenure::ours;
  return control_.call(0, [this] { return config_.claim->tenure(); });
}

bool Device::claim() {
  return config_.claim == nullptr || control_.call(0, [this] { return config_.claim->take(); });
}

std::uint8_t Device::gid_index(const wire::LocalAddress& address) const {
  return gids().index_of(address).value_or(abi::gid_table_size);
}

std::optional<wire::LocalAddress> Device::source_for(const wire::IpAddress& peer,
                                                     std::uint32_t scope) const {
  return resolver_.source_for(peer, scope);
}

bool Device::has_route(const wire::AddressPair& ends) const {
  return ends.local.ip.is_v4() == ends.peer.is_v4() && resolver_.has_route(ends);
}

bool Device::seek_neighbour(const wire::AddressPair& ends) {
  return resolver_.seek_neighbour(ends);
}

void Device::on_absent_neighbour(const wire::AddressPair& ends) {
  resolver_.diagnose({ends, mtu()});
}

void Device::send_cm_message(CoreIndex core, std::optional<wire::Qpn> after_ack_of,
                             const wire::AddressPair& ends, std::uint8_t traffic_class,
                             const wire::CmMessage& message) {
  // Each try of a message takes another path, in case the last was dead.
  const std::uint16_t port = config_.paths.any_port(0, control_.context().random.next());
  DeviceSlice& slice = *slices_[core];
  control_.call(core, [&] {
    const TimeWait::Entry* last =
        after_ack_of ? slice.time_wait().find(*after_ack_of, slice.now()) : nullptr;
    if (last != nullptr && last->ends == ends) slice.send_plain_ack(*last, port);
    wire::Packet packet = slice.pool().allocate();
    if (!packet) return;  // The message counts as lost.
    wire::write_cm_message(packet, message);
    slice.route_to(ends, traffic_class_for(traffic_class)).send(std::move(packet), port);
  });
}

void Device::send(const wire::AddressPair& ends, std::uint8_t traffic_class,
                  const wire::CmMessage& message) {
  send_cm_message(0, {}, ends, traffic_class, message);
}

/// The queue pair's own core sends both, so that the ACK stays ahead.
void Device::send_after_last_ack(wire::Qpn qp, const wire::AddressPair& ends,
                                 std::uint8_t traffic_class, const wire::CmMessage& message) {
  const CoreIndex core = wire::core_of(qp);
  send_cm_message(core < slices_.size() ? core : 0, qp, ends, traffic_class, message);
}

}  // namespace spindrift::engine
