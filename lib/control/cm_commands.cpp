#include "control/cm_commands.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>

#include "abi/cm_abi.hpp"
#include "abi/encoding.hpp"
#include "base/mistake.hpp"

namespace spindrift::control {
namespace {

using Reply = abi::CmCommand::Reply;

template <class Response>
Reply respond(const Response& response) {
  static_assert(sizeof response <= sizeof(Reply));
  return abi::decode<Reply>(std::as_bytes(std::span{&response, 1}));
}

// ---- Addresses

cm::SocketAddress read_address(const sockaddr_in6& address) {
  if (address.sin6_family == AF_INET6) {
    return {{std::bit_cast<std::array<std::uint8_t, 16>>(address.sin6_addr)},
            ntohs(address.sin6_port),
            address.sin6_scope_id};
  }
  require(address.sin6_family == AF_INET, EAFNOSUPPORT);
  const auto v4 = abi::decode<sockaddr_in>(std::as_bytes(std::span{&address, 1}));
  return {wire::IpAddress::v4(ntohl(v4.sin_addr.s_addr)), ntohs(v4.sin_port)};
}

sockaddr_in6 write_address(const std::optional<cm::SocketAddress>& address) {
  if (!address) return {};
  const std::uint16_t port = htons(address->port);
  if (!address->ip.is_v4()) {
    return {AF_INET6, port, 0, std::bit_cast<in6_addr>(address->ip.bytes), address->scope};
  }
  const sockaddr_in v4{
      AF_INET, port, {htonl(wire::Reader{address->ip.on_wire().data()}.u32())}, {}};
  return abi::decode<sockaddr_in6>(std::as_bytes(std::span{&v4, 1}));
}

ib_uverbs_ah_attr write_route(const ibv_ah_attr& route) {
  ib_uverbs_ah_attr written{};
  std::ranges::copy(route.grh.dgid.raw, std::begin(written.grh.dgid));
  written.grh.sgid_index = route.grh.sgid_index;
  written.grh.hop_limit = route.grh.hop_limit;
  written.grh.traffic_class = route.grh.traffic_class;
  written.is_global = route.is_global;
  written.port_num = route.port_num;
  return written;
}

rdma_ucm_query_route_resp describe_route(const cm::Identifier& identifier) {
  constexpr std::uint8_t exactly = 2;
  rdma_ucm_query_route_resp route{};
  route.src_addr = write_address(identifier.source());
  route.dst_addr = write_address(identifier.destination());
  route.ibdev_index = ~0U;  // This makes librdmacm match devices by GUID.
  const cm::Adapter* adapter = identifier.adapter();
  if (adapter == nullptr) return route;
  route.node_guid = htobe64(adapter->guid());
  route.port_num = 1;
  route.num_paths = identifier.has_route() ? 1 : 0;
  ib_user_path_rec& path = route.ib_route[0];
  std::ranges::copy(identifier.path().ends.local.ip.bytes, std::begin(path.sgid));
  std::ranges::copy(identifier.path().ends.peer.bytes, std::begin(path.dgid));
  path.pkey = wire::default_pkey;
  path.reversible = path.numb_path = 1;
  path.mtu_selector = exactly;
  path.mtu = adapter->mtu();
  path.hop_limit = cm::hop_limit;
  path.traffic_class = identifier.path().traffic_class;
  return route;
}

// ---- Parameters and events

cm::Parameters read_parameters(const rdma_ucm_conn_param& given) {
  const auto data = std::span{given.private_data}.first(given.private_data_len);
  return {given.qp_num,
          given.qkey,
          given.srq,
          given.responder_resources,
          given.initiator_depth,
          given.flow_control,
          given.retry_count,
          given.rnr_retry_count,
          {data.begin(), data.end()}};
}

void write_common(const cm::Parameters& parameters, auto& written) {
  written.qp_num = parameters.qp;
  written.qkey = parameters.qkey;
  written.private_data_len = static_cast<std::uint8_t>(parameters.private_data.size());
  std::ranges::copy(parameters.private_data, std::begin(written.private_data));
}

rdma_ucm_event_resp describe_event(const cm::Manager::Delivery& delivery) {
  const auto& [event, cookie] = delivery;
  const cm::Parameters& parameters = event.parameters;
  rdma_ucm_event_resp described;
  std::memset(&described, 0, sizeof described);  // Braces would leave most of the union unset.
  described.uid = cookie;
  described.id =
      event.type == cm::EventType::multicast_join ? event.membership : event.subject->handle();
  described.event = static_cast<std::uint32_t>(event.type);
  described.status = static_cast<std::uint32_t>(event.status);
  if (event.subject->is_datagram()) {
    write_common(parameters, described.param.ud);
    const cm::Connection::Path& own = event.subject->path();
    described.param.ud.ah_attr =
        write_route(cm::route_along({own.adapter,
                                     {own.ends.local, event.destination},
                                     event.subject->options().traffic_class}));
    return described;
  }
  rdma_ucm_conn_param& written = described.param.conn;
  write_common(parameters, written);
  written.srq = parameters.has_srq;
  written.responder_resources = parameters.responder_resources;
  written.initiator_depth = parameters.initiator_depth;
  written.flow_control = parameters.flow_control;
  written.retry_count = parameters.retry_count;
  written.rnr_retry_count = parameters.rnr_retry_count;
  return described;
}

ib_uverbs_qp_attr describe_change(const cm::Change& change) {
  const ibv_qp_attr& from = change.attributes;
  ib_uverbs_qp_attr to{};
  to.qp_attr_mask = static_cast<std::uint32_t>(change.mask);
  to.qp_state = from.qp_state;
  to.path_mtu = from.path_mtu;
  to.qkey = from.qkey;
  to.rq_psn = from.rq_psn;
  to.sq_psn = from.sq_psn;
  to.dest_qp_num = from.dest_qp_num;
  to.qp_access_flags = from.qp_access_flags;
  to.ah_attr = write_route(from.ah_attr);
  to.max_rd_atomic = from.max_rd_atomic;
  to.max_dest_rd_atomic = from.max_dest_rd_atomic;
  to.min_rnr_timer = from.min_rnr_timer;
  to.port_num = from.port_num;
  to.timeout = from.timeout;
  to.retry_cnt = from.retry_cnt;
  to.rnr_retry = from.rnr_retry;
  return to;
}

void set_option(cm::Identifier& identifier, const rdma_ucm_set_option& option) {
  require(option.level == RDMA_OPTION_ID && option.optname <= RDMA_OPTION_ID_ACK_TIMEOUT, ENOSYS);
  const bool is_flag =
      option.optname == RDMA_OPTION_ID_REUSEADDR || option.optname == RDMA_OPTION_ID_AFONLY;
  if (const std::size_t size = is_flag ? sizeof(int) : 1; option.optlen != size)
    fail_because(EINVAL, "optlen is ", option.optlen, "; expected ", size, " for option ",
                 option.optname);
  const auto value = std::as_bytes(std::span{&option.optval, 1});
  const auto byte = abi::decode<std::uint8_t>(value);
  switch (option.optname) {
    case RDMA_OPTION_ID_REUSEADDR:
      return identifier.set_reuse_address(abi::decode<int>(value) != 0);
    case RDMA_OPTION_ID_AFONLY: return identifier.set_v6_only(abi::decode<int>(value) != 0);
    case RDMA_OPTION_ID_TOS: identifier.options().traffic_class = byte; break;
    default:
      if (identifier.is_datagram())
        fail_because(EINVAL, "datagrams have no ACK timeout; set it only on an id for connections");
      if (byte > 31) fail_because(EINVAL, "the ACK timeout is ", byte, "; expected at most 31");
      identifier.options().ack_timeout = byte;
  }
}

// ---- Commands

class CommandHandler {
 public:
  CommandHandler(cm::Manager& manager, cm::EventQueue& channel, cm::EventQueue* old)
      : manager_(manager), channel_(channel), old_(old) {}

  auto execute(const rdma_ucm_create_id& command) const {
    require(command.uid != 0, EINVAL);
    const cm::Identifier& created =
        manager_.create(channel_, cm::PortSpace{command.ps},
                        static_cast<ibv_qp_type>(command.qp_type), command.uid);
    return rdma_ucm_create_id_resp{created.handle()};
  }

  auto execute(const rdma_ucm_destroy_id& command) const {
    cm::Identifier& identifier = find(command);
    const rdma_ucm_destroy_id_resp response{identifier.events_read()};
    manager_.destroy(identifier);
    return response;
  }

  auto execute(const rdma_ucm_migrate_id& command) const {
    if (old_ == nullptr) fail(EINVAL, "no channel to migrate from");
    cm::Identifier& identifier = manager_.find(*old_, command.id);
    cm::Manager::migrate(identifier, channel_);
    return rdma_ucm_migrate_resp{identifier.events_read()};
  }

  void execute(const rdma_ucm_bind_ip& command) const {
    find(command).bind(read_address(command.addr));
  }

  void execute(const rdma_ucm_resolve_ip& command) const {
    const bool has_source = command.src_addr.sin6_family != AF_UNSPEC;
    find(command).resolve_address(
        has_source ? std::optional{read_address(command.src_addr)} : std::nullopt,
        read_address(command.dst_addr),
        std::chrono::milliseconds{static_cast<std::int32_t>(command.timeout_ms)});
  }

  void execute(const rdma_ucm_resolve_route& command) const { find(command).resolve_route(); }
  auto execute(const rdma_ucm_query& command) const { return describe_route(find(command)); }
  void execute(const rdma_ucm_listen& command) const { find(command).listen(command.backlog); }
  void execute(const rdma_ucm_disconnect& command) const { find(command).disconnect(); }
  void execute(const rdma_ucm_set_option& command) const { set_option(find(command), command); }

  void execute(const rdma_ucm_connect& command) const {
    require(command.conn_param.valid != 0, EINVAL);
    find(command).connect(read_parameters(command.conn_param));
  }

  void execute(const rdma_ucm_accept& command) const {
    if (command.conn_param.valid == 0) return find(command).establish();
    find(command).accept(read_parameters(command.conn_param), command.uid);
  }

  void execute(const rdma_ucm_reject& command) const {
    find(command).reject(command.reason,
                         std::span{command.private_data}.first(command.private_data_len));
  }

  void execute(const rdma_ucm_notify& command) const {
    require(command.event == IBV_EVENT_COMM_EST, EINVAL);
    find(command).notify_established();
  }

  auto execute(const rdma_ucm_init_qp_attr& command) const {
    require(command.qp_state <= IBV_QPS_ERR, EINVAL);
    return describe_change(
        find(command).attributes_for(static_cast<ibv_qp_state>(command.qp_state)));
  }

  auto execute(const rdma_ucm_get_event& /*command*/) const {
    return describe_event(manager_.read_event(channel_));
  }

  auto execute(const rdma_ucm_join_ip_mcast& command) const {
    return rdma_ucm_create_id_resp{
        manager_.join(find(command), read_address(command.addr).ip, command.uid)};
  }

  template <class Command>
  Reply run(std::span<const std::byte> body) const {
    const auto command = abi::decode<Command>(body);
    if constexpr (std::is_void_v<decltype(execute(command))>) {
      execute(command);
      return {};
    } else {
      return respond(execute(command));
    }
  }

 private:
  cm::Identifier& find(const auto& command) const { return manager_.find(channel_, command.id); }

  cm::Manager& manager_;
  cm::EventQueue& channel_;
  cm::EventQueue* old_;
};

}  // namespace

Reply execute_cm_command(cm::Manager& manager, cm::EventQueue& channel, cm::EventQueue* old,
                         std::span<const std::byte> command) {
  const CommandHandler handler{manager, channel, old};
  const auto body = command.subspan(sizeof(rdma_ucm_cmd_hdr));
  switch (abi::decode<rdma_ucm_cmd_hdr>(command).cmd) {
    case RDMA_USER_CM_CMD_CREATE_ID: return handler.run<rdma_ucm_create_id>(body);
    case RDMA_USER_CM_CMD_DESTROY_ID: return handler.run<rdma_ucm_destroy_id>(body);
    case RDMA_USER_CM_CMD_MIGRATE_ID: return handler.run<rdma_ucm_migrate_id>(body);
    case RDMA_USER_CM_CMD_BIND_IP: return handler.run<rdma_ucm_bind_ip>(body);
    case RDMA_USER_CM_CMD_RESOLVE_IP: return handler.run<rdma_ucm_resolve_ip>(body);
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE: return handler.run<rdma_ucm_resolve_route>(body);
    case RDMA_USER_CM_CMD_QUERY_ROUTE: return handler.run<rdma_ucm_query>(body);
    case RDMA_USER_CM_CMD_LISTEN: return handler.run<rdma_ucm_listen>(body);
    case RDMA_USER_CM_CMD_CONNECT: return handler.run<rdma_ucm_connect>(body);
    case RDMA_USER_CM_CMD_ACCEPT: return handler.run<rdma_ucm_accept>(body);
    case RDMA_USER_CM_CMD_REJECT: return handler.run<rdma_ucm_reject>(body);
    case RDMA_USER_CM_CMD_DISCONNECT: return handler.run<rdma_ucm_disconnect>(body);
    case RDMA_USER_CM_CMD_NOTIFY: return handler.run<rdma_ucm_notify>(body);
    case RDMA_USER_CM_CMD_INIT_QP_ATTR: return handler.run<rdma_ucm_init_qp_attr>(body);
    case RDMA_USER_CM_CMD_GET_EVENT: return handler.run<rdma_ucm_get_event>(body);
    case RDMA_USER_CM_CMD_SET_OPTION: return handler.run<rdma_ucm_set_option>(body);
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST: return handler.run<rdma_ucm_join_ip_mcast>(body);
    case RDMA_USER_CM_CMD_LEAVE_MCAST:
      return respond(rdma_ucm_destroy_id_resp{
          manager.leave(channel, abi::decode<rdma_ucm_destroy_id>(body).id)});
    // librdmacm probes for AF_IB with this, and without it keeps to the commands above.
    case RDMA_USER_CM_CMD_BIND: fail(EAFNOSUPPORT, "AF_IB");
    default: fail(ENOSYS, "unknown command");
  }
}

}  // namespace spindrift::control
