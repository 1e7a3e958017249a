#include "cm/manager.hpp"

#include <algorithm>

namespace spindrift::cm {
namespace {

using wire::CmKind;
using wire::CmMessage;

/// Those in time-wait count, so this bounds what a flood of requests can hold.
constexpr std::size_t most_connections = 1U << 19;
constexpr wire::IpAddress v6_loopback{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

bool is_request(const CmMessage& message) {
  return message.kind == CmKind::request || message.kind == CmKind::datagram_request;
}

std::vector<Event> take_events_of(const Identifier& identifier) {
  return identifier.events().extract(
      [&](const Event& event) { return event.owner == &identifier; });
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
  fail(EINVAL, "no such port space");
}

}  // namespace

// ---- Applications

Identifier& Manager::create(EventQueue& events, PortSpace space, ibv_qp_type type,
                            std::uint64_t cookie) {
  const Handle handle = identifiers_.create(*this, events, space, type_in(space, type), cookie);
  Identifier& created = identifiers_.at(handle);
  created.handle_ = handle;
  return created;
}

Identifier& Manager::find(const EventQueue& events, Handle handle) const {
  Identifier* found = identifiers_.find(handle);
  if (found == nullptr || found->events_ != &events || found->is_unannounced_) {
    fail(ENOENT, "no such identifier");
  }
  return *found;
}

void Manager::destroy(Identifier& identifier) {
  for (const Event& event : take_events_of(identifier)) {
    if (event.subject != &identifier) identifiers_.destroy(event.subject->handle());
  }
  memberships_.destroy_if([&](const Membership& each) { return each.member == &identifier; });
  identifiers_.destroy(identifier.handle());
}

void Manager::destroy_all(EventQueue& events) {
  events.extract([](const Event& /*any*/) { return true; });
  memberships_.destroy_if([&](const Membership& each) { return each.member->events_ == &events; });
  identifiers_.destroy_if([&](const Identifier& each) { return each.events_ == &events; });
}

void Manager::migrate(Identifier& identifier, EventQueue& to) {
  for (Event& event : take_events_of(identifier)) {
    event.subject->events_ = &to;
    to.push(std::move(event));
  }
  identifier.events_ = &to;
}

Handle Manager::join(Identifier& member, const wire::IpAddress& group, std::uint64_t cookie) {
  require(member.is_datagram() && member.adapter() != nullptr && group.is_multicast() &&
              member.adapter()->can_reach(group),
          EINVAL);
  const Handle membership = memberships_.create(Membership{&member, cookie});
  member.report({.type = EventType::multicast_join,
                 .parameters = {static_cast<std::uint32_t>(wire::multicast_qp), datagram_qkey},
                 .destination = group,
                 .membership = membership});
  return membership;
}

std::uint32_t Manager::leave(EventQueue& events, Handle membership) {
  const Membership left = memberships_.at(membership);
  require(left.member->events_ == &events, EINVAL);
  events.extract([&](const Event& event) {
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
    event.subject->is_unannounced_ = false;
  } else if (event.type == EventType::multicast_join) {
    Membership& membership = memberships_.at(event.membership);
    ++membership.events_read;
    cookie = membership.cookie;
  }
  return {std::move(event), cookie};
}

// ---- Addresses

Adapter* Manager::adapter_at(const wire::IpAddress& address) const {
  // As on Linux, ::1 stands for the first device, whatever that one's own address is.
  const auto found = std::ranges::find_if(adapters_, [&](const Adapter* adapter) {
    return address == v6_loopback || adapter->address() == address;
  });
  return found != adapters_.end() ? *found : nullptr;
}

std::optional<Manager::Way> Manager::find_way(Adapter* from, const SocketAddress& to) const {
  if (adapters_.empty()) return {};
  wire::IpAddress destination = to.ip;
  if (to.is_any()) {
    destination = !to.ip.is_v4() ? v6_loopback : (from != nullptr ? from : adapters_[0])->address();
  }
  Adapter* const local = adapter_at(destination);
  const wire::IpAddress peer = local != nullptr ? local->address() : destination;
  if (from == nullptr) from = local;
  for (Adapter* adapter : adapters_) {
    if ((from == nullptr || adapter == from) && adapter->can_reach(peer)) {
      return Way{{adapter, peer},
                 destination == v6_loopback ? v6_loopback : adapter->address(),
                 destination};
    }
  }
  return {};
}

// ---- Connections

Connection& Manager::open(const Connection::Path& path, Connection::Role role,
                          const CmMessage& request) {
  require(connections_.size() < most_connections, ENOMEM);
  std::uint32_t id = 0;
  while (id == 0 || connections_.contains(id)) id = context_.random.next32();
  Keeper& keeper = *this;
  auto created = std::make_unique<Connection>(context_, keeper, path, id, role, request);
  Connection& connection = *connections_.emplace(id, std::move(created)).first->second;
  if (role == Connection::Role::passive) {
    passive_[{path.adapter, path.peer, request.local_id}] = &connection;
  }
  return connection;
}

void Manager::destroy(Connection& connection) {
  if (connection.role() == Connection::Role::passive) {
    passive_.erase(
        {connection.path().adapter, connection.path().peer, connection.request().local_id});
  }
  connections_.erase(connection.id());
}

Connection* Manager::addressee(const Adapter& adapter, const wire::IpAddress& sender,
                               const CmMessage& message) const {
  // A requester that gives up has not learnt our name for the connection.
  if (is_request(message) || (message.kind == CmKind::reject && message.remote_id == 0)) {
    const auto found = passive_.find({&adapter, sender, message.local_id});
    return found != passive_.end() ? found->second : nullptr;
  }
  const auto found = connections_.find(message.kind == CmKind::datagram_reply ? message.local_id
                                                                              : message.remote_id);
  if (found == connections_.end()) return nullptr;
  const Connection::Path& path = found->second->path();
  return path.adapter == &adapter && path.peer == sender ? found->second.get() : nullptr;
}

void Manager::on_message(Adapter& adapter, const wire::IpAddress& sender,
                         const CmMessage& message) {
  if (Connection* connection = addressee(adapter, sender, message)) {
    if (!connection->on_message(message)) ++context_.counters.ignored;
  } else if (is_request(message)) {
    on_request({&adapter, sender, message.traffic_class}, message);
  } else if (message.kind == CmKind::disconnect_request) {
    adapter.send(sender, 0, disconnect_reply_to(message));
  } else if (message.kind == CmKind::reply) {
    adapter.send(sender, 0, rejection_of(message, reject_reason::invalid_id));
  } else {
    ++context_.counters.ignored;
  }
}

void Manager::on_request(const Connection::Path& path, const CmMessage& request) {
  ++context_.counters.requests_received;
  const auto addresses = wire::IpHeader::of(request);
  Identifier* listener =
      addresses ? ports_.listener_for(request.service, addresses->destination) : nullptr;
  auto objection = listener != nullptr ? listener->objection_to(request, *path.adapter)
                                       : reject_reason::no_listener;
  if (listener != nullptr && addresses && !objection) {
    // As TCP does, so that the requester's next try may find room.
    if (listener->backlog_ == 0) return;
    if (connections_.size() < most_connections && !identifiers_.is_full()) {
      create(listener->events(), listener->binding_.space, listener->type_, 0)
          .adopt(open(path, Connection::Role::passive, request), *addresses, *listener);
      return;
    }
  }
  ++context_.counters.rejects_sent;
  path.adapter->send(path.peer, path.traffic_class,
                     rejection_of(request, objection.value_or(reject_reason::no_resources)));
}

}  // namespace spindrift::cm
