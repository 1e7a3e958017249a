#include "cm/identifier.hpp"

#include <algorithm>
#include <array>

#include "base/mistake.hpp"
#include "cm/manager.hpp"

namespace spindrift::cm {
namespace {

using wire::CmKind;
using wire::CmMessage;

constexpr std::uint32_t max_backlog = 1024;
/// The local ACK timeout (12.7.34) is 268 ms. The usual seven retries then give a peer two seconds
/// to get its core back.
constexpr std::uint8_t default_ack_timeout = 16;
/// RoCE has no LIDs, so a REQ carries the permissive one, which matches any.
constexpr std::uint16_t permissive_lid = 0xffff;
constexpr std::uint8_t max_retries = 7;

/// Returns a REQ's transport service type and extended transport type (table 106).
std::pair<std::uint8_t, std::uint8_t> transport_of(ibv_qp_type type) {
  if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV) return {3, 1};
  return {type == IBV_QPT_UC ? 1 : 0, 0};
}

/// The RDMA IP CM service puts both IP addresses and the source port before a request's private
/// data.
std::size_t header_size(CmKind kind) {
  return kind == CmKind::request || kind == CmKind::datagram_request ? wire::IpHeader::size : 0;
}

Parameters parameters_of(const CmMessage& message) {
  const auto data = std::span{message.private_data}
                        .first(wire::private_data_size(message.kind))
                        .subspan(header_size(message.kind));
  return {.qp = std::max(message.qp, message.xrc_qp),
          .qkey = message.qkey,
          .has_srq = message.has_srq,
          .responder_resources = message.initiator_depth,
          .initiator_depth = message.responder_resources,
          .flow_control = message.flow_control,
          .retry_count = message.retry_count,
          .rnr_retry_count = message.rnr_retry_count,
          .private_data = {data.begin(), data.end()}};
}

}  // namespace

Identifier::Identifier(Manager& manager, EventQueue& events, PortSpace space, ibv_qp_type type,
                       std::uint64_t cookie)
    : manager_(manager), events_(&events), cookie_(cookie), type_(type), binding_{this, space} {}

Identifier::~Identifier() {
  if (holds_port_) manager_.ports().remove(binding_);
  if (connection_ != nullptr) connection_->abandon();
}

std::optional<SocketAddress> Identifier::source() const {
  return state_ != State::idle ? std::optional{binding_.address} : std::nullopt;
}

Connection& Identifier::connection() const {
  if (connection_ != nullptr) return *connection_;
  require(state_ != State::connecting, EINVAL);  // That a connection has ended is no mistake.
  fail_because(EINVAL,
               "the id has no connection; expected the new id that came with a CONNECT_REQUEST");
}

void Identifier::require_state(State due, const char* remedy) const {
  constexpr std::array descriptions{"has no address yet",
                                    "is bound",
                                    "is listening",
                                    "is still resolving its address",
                                    "has resolved its address",
                                    "has resolved its route",
                                    "has a connection",
                                    "has had a connection"};
  if (state_ == due) return;
  fail_because(EINVAL, "the id ", descriptions.at(static_cast<std::size_t>(state_)), "; ", remedy);
}

void Identifier::report(Event event) {
  // A passive end has no name before it is accepted, and learns of trouble when that fails.
  if (cookie_ == 0) return;
  event.owner = this;
  if (event.subject == nullptr) event.subject = this;
  events_->push(std::move(event));
}

// ---- Addresses

void Identifier::set_reuse_address(bool reuses) {
  require(state_ == State::idle || (reuses && state_ != State::listening), EINVAL);
  binding_.reuses_address = reuses;
}

void Identifier::set_v6_only(bool only) {
  if (state_ != State::idle) require_state(State::bound, "set RDMA_OPTION_ID_AFONLY before that");
  binding_.is_v6_only = only;
}

void Identifier::bind(const SocketAddress& given) {
  const SocketAddress address = manager_.without_alias(given);
  require_state(State::idle, "use a new id for each address");
  const auto path = address.is_any() ? Connection::Path{} : manager_.path_from(address);
  if (!path) {
    fail_because(EADDRNOTAVAIL, "no device has the address ", address.ip.to_string(),
                 "; use 0.0.0.0 or a device's address (", manager_.list_addresses(),
                 "), or serve its interface with a daemon or `spindrift run --iface`");
  }

  // As on Linux, a loopback address gives no device yet. If it did, libfabric would take it for
  // that device's own, and hand it to peers on other hosts.
  const bool has_device = path->adapter != nullptr && path->ends.local.ip == address.ip;
  require(!has_device || path->adapter->claim(), EBUSY);
  binding_.address = address;
  manager_.ports().add(binding_, manager_.context().random);
  holds_port_ = true;
  if (has_device) path_ = *path;
  state_ = State::bound;
}

void Identifier::listen(std::uint32_t backlog) {
  if (state_ == State::idle) bind({wire::IpAddress::v4(0)});
  require_state(State::bound, "listen once, on an id that has only been bound");
  manager_.claim_any();
  Binding listening = binding_;
  listening.is_listening = true;
  manager_.ports().check(listening);
  binding_ = listening;
  backlog_ = backlog == 0 ? max_backlog : std::min(backlog, max_backlog);
  state_ = State::listening;
  manager_.on_listen();
}

void Identifier::resolve_address(const std::optional<SocketAddress>& source,
                                 const SocketAddress& destination, Duration timeout) {
  const bool is_v4 = destination.ip.is_v4();
  const auto check_family = [&](const SocketAddress& own) {
    if (own.ip.is_v4() == is_v4) return;
    fail_because(EINVAL, "the source ", own.ip.to_string(), " and the destination ",
                 destination.ip.to_string(),
                 " are of different families; expected both IPv4 or both IPv6");
  };
  if (state_ == State::idle) {
    if (source) check_family(*source);
    bind(source.value_or(SocketAddress{is_v4 ? wire::IpAddress::v4(0) : wire::IpAddress{}}));
  }
  require_state(State::bound, "use a new id for each connection");
  check_family(binding_.address);

  manager_.claim_any(destination);
  const auto way = manager_.find_way(path_, destination);
  destination_ = {way ? way->destination : destination.ip, destination.port, destination.scope};
  if (!way) return report({EventType::address_error, -EHOSTUNREACH});
  if (way->path.adapter->seek_neighbour(way->path.ends)) return on_neighbour(way->path, true);
  NeighbourWait::Observer& observer = *this;
  wait_ = std::make_unique<NeighbourWait>(manager_.context(), observer, way->path, timeout);
  manager_.add_wait(*wait_);
  state_ = State::resolving;
}

/// After an error the application may try again, also with another address.
void Identifier::on_neighbour(const Connection::Path& path, bool has_answered) {
  // The report comes first because it may throw.
  report(has_answered ? Event{EventType::address_resolved}
                      : Event{EventType::address_error, -ETIMEDOUT});
  state_ = has_answered ? State::resolved : State::bound;
  if (has_answered) {
    path_ = path;
    const wire::IpAddress peer = destination_.value_or(SocketAddress{}).ip;
    if (binding_.address.is_any())
      binding_.address.ip = is_loopback(peer) ? peer : path.ends.local.ip;
  }
  wait_.reset();
}

void Identifier::resolve_route() {
  require_state(State::resolved, "call this once, after RDMA_CM_EVENT_ADDR_RESOLVED");
  path_.traffic_class = options_.traffic_class;
  state_ = State::routed;
  report({EventType::route_resolved});
}

// ---- Connections

CmMessage Identifier::describe(CmKind kind, const Parameters& parameters) const {
  const std::size_t offset = header_size(kind);
  check_private_data(parameters.private_data.size(), wire::private_data_size(kind) - offset);
  CmMessage message{.kind = kind,
                    .guid = path_.adapter->guid(),
                    .qkey = is_datagram() ? datagram_qkey : 0,
                    .responder_resources = parameters.responder_resources,
                    .initiator_depth = parameters.initiator_depth,
                    .flow_control = std::min<std::uint8_t>(parameters.flow_control, 1),
                    .retry_count = std::min(parameters.retry_count, max_retries),
                    .rnr_retry_count = std::min(parameters.rnr_retry_count, max_retries),
                    .has_srq = std::min<std::uint8_t>(parameters.has_srq, 1)};
  (type_ == IBV_QPT_XRC_RECV ? message.xrc_qp : message.qp) = parameters.qp;
  std::ranges::copy(parameters.private_data,
                    std::span{message.private_data}.subspan(offset).begin());
  return message;
}

void Identifier::connect(const Parameters& parameters) {
  require_state(State::routed, "call this once, after RDMA_CM_EVENT_ROUTE_RESOLVED");
  if (!destination_) fail(EINVAL, "no route");
  if (type_ == IBV_QPT_XRC_RECV)
    fail_because(EINVAL, "an id for XRC_RECV can only listen; connect from one for XRC_SEND");
  if (path_.ends.peer.is_multicast()) {
    fail_because(EINVAL, path_.ends.peer.to_string(),
                 " is a multicast group; join it with rdma_join_multicast");
  }
  CmMessage request =
      describe(is_datagram() ? CmKind::datagram_request : CmKind::request, parameters);
  wire::IpHeader{binding_.address.ip, destination_->ip, binding_.address.port}.write_to(request);
  request.service = Binding{.space = binding_.space, .address = *destination_}.service();
  std::tie(request.transport, request.extended_transport) = transport_of(type_);
  request.mtu = static_cast<std::uint8_t>(path_.adapter->mtu());
  request.pkey = wire::default_pkey;
  request.local_lid = request.remote_lid = permissive_lid;
  request.local_gid = path_.ends.local.ip;
  request.remote_gid = path_.ends.peer;
  request.traffic_class = path_.traffic_class;
  request.hop_limit = hop_limit;
  request.ack_timeout = options_.ack_timeout.value_or(default_ack_timeout);
  connection_ = &manager_.open(path_, Connection::Role::active, request);
  connection_->observe(*this);
  state_ = State::connecting;
}

std::optional<std::uint16_t> Identifier::objection_to(const CmMessage& request,
                                                      const Adapter& adapter) const {
  if ((path_.adapter != nullptr && path_.adapter != &adapter) ||
      is_datagram() != (request.kind == CmKind::datagram_request)) {
    return reject_reason::no_listener;
  }
  if (is_datagram()) return {};
  if (transport_of(type_) != std::pair{request.transport, request.extended_transport}) {
    return reject_reason::invalid_transport;
  }
  if (request.mtu < IBV_MTU_256 || request.mtu > adapter.mtu()) return reject_reason::invalid_mtu;
  return {};
}

void Identifier::adopt(Connection& connection, const wire::IpHeader& addresses,
                       Identifier& listener) {
  // The report comes first because it may throw.
  listener.report({.type = EventType::connect_request,
                   .parameters = parameters_of(connection.request()),
                   .subject = this});
  connection_ = &connection;
  connection.observe(*this);
  path_ = connection.path();
  options_ = listener.options_;
  binding_.address = {addresses.destination, listener.binding_.address.port};
  destination_ = {addresses.source, addresses.source_port};
  state_ = State::unannounced;
  --listener.backlog_;
}

void Identifier::accept(const Parameters& parameters, std::uint64_t cookie) {
  Connection& asked = connection();
  asked.send_reply(describe(is_datagram() ? CmKind::datagram_reply : CmKind::reply, parameters));
  cookie_ = cookie;
}

void Identifier::reject(std::uint16_t reason, std::span<const std::uint8_t> private_data) {
  connection().reject(reason == 0 ? reject_reason::consumer : reason, private_data);
}

void Identifier::disconnect() {
  require(state_ == State::connecting && !is_datagram(), EINVAL);
  if (connection_ != nullptr) connection_->disconnect();
}

Change Identifier::attributes_for(ibv_qp_state state) const {
  if (path_.adapter == nullptr) fail_because(EINVAL, no_device_yet);
  Change change = change_to(state, type_, connection_);
  change.attributes.timeout = options_.ack_timeout.value_or(change.attributes.timeout);
  return change;
}

void Identifier::on_news(Connection::News news, const CmMessage& cause) {
  using News = Connection::News;
  switch (news) {
    case News::replied: return report({EventType::connect_response, 0, parameters_of(cause)});
    case News::established:
      if (!is_datagram()) return report({EventType::established});
      return report({EventType::established, 0, parameters_of(cause), path_.ends.peer});
    case News::rejected:
      return report({is_datagram() ? EventType::unreachable : EventType::rejected, cause.status,
                     parameters_of(cause)});
    case News::timed_out: return report({EventType::unreachable, -ETIMEDOUT});
    case News::disconnected: return report({EventType::disconnected});
  }
}

void Identifier::on_time_wait_over(bool was_established) {
  if (was_established) report({EventType::time_wait_exit});
  connection_ = nullptr;
}

}  // namespace spindrift::cm
