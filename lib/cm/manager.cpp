#include "cm/manager.hpp"

#include <algorithm>

#include "base/allocation.hpp"
#include "base/loopback_alias.hpp"
#include "base/mistake.hpp"

namespace spindrift::cm {
namespace {

using wire::CmKind;
using wire::CmMessage;

/// Connections in time-wait count, so this bounds what a flood of requests can hold.
constexpr std::size_t max_connections = 1U << 19;

bool is_request(const CmMessage& message) {
  return message.kind == CmKind::request || message.kind == CmKind::datagram_request;
}

ibv_qp_type type_in(PortSpace space, ibv_qp_type asked) {
  switch (space) {
    case PortSpace::tcp: return IBV_QPT_RC;
    case PortSpace::udp:
    case PortSpace::ipoib: return IBV_QPT_UD;
    case PortSpace::ib:
      if (asked == IBV_QPT_RC || asked == IBV_QPT_UC || asked == IBV_QPT_UD ||
          asked == IBV_QPT_XRC_SEND || asked == IBV_QPT_XRC_RECV) {
        return asked;
      }
  }
  if (space == PortSpace::ib)
    fail_because(EINVAL, "qp_type is ", int{asked}, "; expected that of RC, UC, UD or XRC");
  fail_because(EINVAL, "the port space is ", in_hex(static_cast<std::uint16_t>(space)),
               "; expected RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB or RDMA_PS_IPOIB");
}

}  // namespace

// ---- Applications

Identifier& Manager::create(EventQueue& events, PortSpace space, ibv_qp_type type,
                            std::uint64_t cookie) {
  const Handle handle = identifiers_.create(*this, events, space, type_in(space, type), cookie);
  Identifier& created = identifiers_.at(handle);
  created.handle_ = handle;
  events.identifiers.push_back(created);
  return created;
}

Identifier& Manager::find(const EventQueue& events, Handle handle) const {
  Identifier* found = identifiers_.find(handle);
  if (found == nullptr || found->events_ != &events ||
      found->state_ == Identifier::State::unannounced) {
    fail(ENOENT, "no such identifier");
  }
  return *found;
}

void Manager::destroy(Identifier& identifier) {
  identifier.events().remove_those_of(identifier, [&](const Event& event) {
    if (event.subject != &identifier) identifiers_.destroy(event.subject->handle());
    return true;
  });
  for (const Handle membership : identifier.memberships_) memberships_.destroy(membership);
  identifiers_.destroy(identifier.handle());
}

void Manager::destroy_all(EventQueue& events) {
  events.clear();
  while (Identifier* identifier = events.identifiers.front()) destroy(*identifier);
}

void Manager::migrate(Identifier& identifier, EventQueue& to) {
  if (identifier.events_ == &to) return;
  const auto move = [&](Identifier& moved) {
    moved.events_ = &to;
    IntrusiveList<Identifier, EventQueue>::remove(moved);
    to.identifiers.push_back(moved);
  };
  identifier.events().remove_those_of(identifier, [&](const Event& event) {
    to.push(event);
    if (event.subject != &identifier) move(*event.subject);
    return true;
  });
  move(identifier);
}

Handle Manager::join(Identifier& member, const wire::IpAddress& group, std::uint64_t cookie) {
  if (!member.is_datagram())
    fail_because(EINVAL, "the id is for connections; expected one of RDMA_PS_UDP");
  if (member.adapter() == nullptr) fail_because(EINVAL, no_device_yet);
  const wire::LocalAddress& own = member.path().ends.local;
  if (!group.is_multicast() || !member.adapter()->has_route({own, group})) {
    fail_because(EINVAL, "the group is ", group.to_string(),
                 "; expected a multicast address in the family of ", own.ip.to_string());
  }
  if (!member.adapter()->has_multicast())
    fail_because(EOPNOTSUPP, "a device with a key has no multicast; use one without");
  const Handle membership = memberships_.create(Membership{&member, cookie});
  try {
    member.memberships_.insert(membership);
  } catch (...) {
    memberships_.destroy(membership);
    throw;
  }
  member.report({.type = EventType::multicast_join,
                 .parameters = {static_cast<std::uint32_t>(wire::multicast_qp), datagram_qkey},
                 .destination = group,
                 .membership = membership});
  return membership;
}

std::uint32_t Manager::leave(EventQueue& events, Handle membership) {
  const Membership left = memberships_.at(membership);
  require(left.member->events_ == &events, EINVAL);
  left.member->memberships_.erase(membership);
  events.remove_those_of(*left.member, [&](const Event& event) {
    return event.type == EventType::multicast_join && event.membership == membership;
  });
  memberships_.destroy(membership);
  return left.events_read;
}

Manager::Delivery Manager::read_event(EventQueue& events) {
  require(!events.empty(), EAGAIN);
  Event event = events.pop();
  std::uint64_t cookie = event.owner->cookie();
  ++event.owner->events_read_;
  if (event.type == EventType::connect_request) {
    ++event.owner->backlog_;
    event.subject->state_ = Identifier::State::connecting;
  } else if (event.type == EventType::multicast_join) {
    Membership& membership = memberships_.at(event.membership);
    ++membership.events_read;
    cookie = membership.cookie;
  }
  return {std::move(event), cookie};
}

// ---- Addresses

std::optional<Connection::Path> Manager::path_from(const SocketAddress& address) const {
  for (Adapter* adapter : adapters_) {
    const auto own = adapter->addresses();
    const auto found = std::ranges::find(own, address.ip, &wire::LocalAddress::ip);
    if (found == own.end()) continue;
    if (!address.ip.is_link_local() || address.scope == 0) return {{adapter, {*found}}};
    if (const auto scoped = adapter->source_for(address.ip, address.scope)) {
      return {{adapter, {{address.ip, scoped->vlan}}}};
    }
  }
  // As on Linux, a loopback address stands for the first device, whatever that one's own is.
  for (Adapter* adapter : adapters_) {
    const auto own = adapter->addresses();
    if (is_loopback(address.ip) && !own.empty()) return {{adapter, {own.front()}}};
  }
  return {};
}

SocketAddress Manager::without_alias(SocketAddress address) const {
  if (address.ip == wire::IpAddress::v4(loopback_alias) && !path_from(address))
    address.ip = v4_loopback;
  return address;
}

std::string Manager::list_addresses() const {
  constexpr std::size_t max_listed = 4;
  std::string list;
  std::size_t count = 0;
  for (const Adapter* adapter : adapters_) {
    for (const wire::LocalAddress& address : adapter->addresses()) {
      if (++count > max_listed) return list + " and more";
      list += (list.empty() ? "" : ", ") + address.ip.to_string();
    }
  }
  return list.empty() ? "none" : list;
}

void Manager::on_some_neighbour() {
  waits_.for_each([](NeighbourWait& wait) { wait.look_soon(); });
}

void Manager::claim_any(const std::optional<SocketAddress>& peer) {
  if (std::ranges::count(adapters_, Tenure::ours, &Adapter::tenure) > 0) return;
  const auto its_own = peer ? path_from(*peer) : std::nullopt;
  for (const bool is_last_resort : {false, true}) {
    for (Adapter* adapter : adapters_) {
      if (!is_last_resort && its_own && its_own->adapter == adapter) continue;
      if (adapter->tenure() == Tenure::free && adapter->claim()) return;
    }
  }
  require(adapters_.empty() || adapters_.front()->claim(), EBUSY);
}

std::optional<Manager::Way> Manager::find_way(const Connection::Path& from,
                                              const SocketAddress& to) const {
  SocketAddress destination = without_alias(to);
  if (to.is_any()) {
    const bool has_own = from.adapter != nullptr && from.ends.local.ip.is_v4() == to.ip.is_v4();
    const wire::IpAddress loopback = to.ip.is_v4() ? v4_loopback : v6_loopback;
    destination.ip = has_own ? from.ends.local.ip : loopback;
  }
  const auto here = path_from(destination);
  const bool starts_here =
      from.adapter == nullptr && here && here->adapter->tenure() == Tenure::ours;
  Connection::Path path = starts_here ? *here : from;
  path.ends.peer = here ? here->ends.local.ip : destination.ip;
  if (path.adapter != nullptr && !path.adapter->has_route(path.ends)) return {};
  for (Adapter* adapter : adapters_) {
    if (path.adapter != nullptr) break;
    if (adapter->tenure() != Tenure::ours) continue;
    if (const auto source = adapter->source_for(destination.ip, destination.scope)) {
      path = {adapter, {*source, destination.ip}};
    }
  }
  if (path.adapter == nullptr) return {};
  return Way{path, destination.ip};
}

// ---- Connections

Connection& Manager::open(const Connection::Path& path, Connection::Role role,
                          const CmMessage& request) {
  require(connections_.size() < max_connections, ENOMEM);
  std::uint32_t id = 0;
  while (id == 0 || connections_.contains(id))
    id = static_cast<std::uint32_t>(context_.random.secret());
  Keeper& keeper = *this;
  auto created = std::make_unique<Connection>(context_, keeper, path, id, role, request);
  Connection& connection = *connections_.emplace(id, std::move(created)).first->second;
  try {
    if (role == Connection::Role::passive)
      passive_[{path.adapter, path.ends, request.local_id}] = &connection;
  } catch (...) {
    connections_.erase(id);
    throw;
  }
  return connection;
}

void Manager::destroy(Connection& connection) {
  if (connection.role() == Connection::Role::passive) {
    passive_.erase(
        {connection.path().adapter, connection.path().ends, connection.request().local_id});
  }
  connections_.erase(connection.id());
}

Connection* Manager::addressee(const Adapter& adapter, const wire::AddressPair& ends,
                               const CmMessage& message) const {
  // A message names its connection by the receiver's communication id. A requester has not learnt
  // that id when it sends a REQ, or a REJ that gives the REQ up. As on Linux, a REJ with a CA GUID
  // goes by its sender's name, whatever else it says.
  const bool lacks_our_id =
      is_request(message) || (message.kind == CmKind::reject && message.remote_id == 0);
  if (lacks_our_id || message.info_size > 0) {
    const auto found = passive_.find({&adapter, ends, message.local_id});
    if (found != passive_.end() && may_be_from(message, found->second->request()))
      return found->second;
    if (lacks_our_id) return nullptr;
  }
  const auto found = connections_.find(message.kind == CmKind::datagram_reply ? message.local_id
                                                                              : message.remote_id);
  if (found == connections_.end()) return nullptr;
  const Connection::Path& path = found->second->path();
  return path.adapter == &adapter && path.ends == ends ? found->second.get() : nullptr;
}

void Manager::on_message(Adapter& adapter, const wire::AddressPair& ends,
                         const CmMessage& message) {
  try_allocating(context_.allocation_failures, [&] { dispatch(adapter, ends, message); });
}

/// A DREQ for no known connection still gets a DREP, since the first may have been lost. A REP for
/// none gets a REJ.
void Manager::dispatch(Adapter& adapter, const wire::AddressPair& ends, const CmMessage& message) {
  if (Connection* connection = addressee(adapter, ends, message)) {
    if (!connection->on_message(message)) ++context_.counters.ignored;
  } else if (is_request(message)) {
    on_request({&adapter, ends, message.traffic_class}, message);
  } else if (message.kind == CmKind::disconnect_request) {
    adapter.send(ends, 0, disconnect_reply_to(message));
  } else if (message.kind == CmKind::reply) {
    adapter.send(ends, 0, rejection_of(message, reject_reason::invalid_id));
  } else if (message.kind != CmKind::reject || !early_.withdraw({&adapter, ends}, message)) {
    ++context_.counters.ignored;
  }
}

void Manager::admit(Identifier& listener, const Connection::Path& path, const CmMessage& request,
                    const wire::IpHeader& addresses) {
  Identifier& passive = create(listener.events(), listener.binding_.space, listener.type_, 0);
  Connection* connection = nullptr;
  try {
    connection = &open(path, Connection::Role::passive, request);
    passive.adopt(*connection, addresses, listener);
  } catch (...) {
    if (connection != nullptr) destroy(*connection);
    destroy(passive);
    throw;
  }
}

bool Manager::give_to_listener(const Connection::Path& path, const CmMessage& request) {
  const auto addresses = wire::IpHeader::of(request);
  Identifier* listener =
      addresses ? ports_.listener_for(request.service, addresses->destination) : nullptr;
  if (!addresses || listener == nullptr) return false;
  if (const auto objection = listener->objection_to(request, *path.adapter)) {
    turn_down(context_, path, request, *objection);
  } else if (listener->backlog_ == 0) {
    // A full backlog drops the request, as TCP's does, so that the next try may find room.
  } else if (connections_.size() < max_connections && !identifiers_.is_full()) {
    admit(*listener, path, request, *addresses);
  } else {
    turn_down(context_, path, request, reject_reason::no_resources);
  }
  return true;
}

void Manager::on_request(const Connection::Path& path, const CmMessage& request) {
  ++context_.counters.requests_received;
  if (give_to_listener(path, request) || early_.hold({path, request})) return;
  turn_down(context_, path, request, reject_reason::no_listener);
}

void Manager::on_listen() {
  const auto take = [this](const EarlyRequests::Request& early) {
    bool is_taken = true;  // Without memory it counts as lost, and the requester tries again.
    try_allocating(context_.allocation_failures,
                   [&] { is_taken = give_to_listener(early.path, early.message); });
    return is_taken;
  };
  early_.offer(take);
}

}  // namespace spindrift::cm
