#include "provider/verbs/cm_explanations.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <array>
#include <cerrno>
#include <memory>
#include <string>

#include "client/explanation.hpp"

namespace spindrift::verbs {
namespace {

// As librdmacm's rdma_cm_event_type.
constexpr std::uint32_t address_error_event = 1;
constexpr std::uint32_t unreachable_event = 7;
constexpr std::uint32_t rejected_event = 8;
// This is a REJ's reason.
constexpr int invalid_transport = 9;

/// Returns nothing for a family other than IP's.
std::string ip_of(const void* address) {
  const auto* v4 = static_cast<const sockaddr_in*>(address);
  const void* ip = v4->sin_family == AF_INET
                       ? static_cast<const void*>(&v4->sin_addr)
                       : &static_cast<const sockaddr_in6*>(address)->sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(v4->sin_family, ip, text.data(), text.size());
  return text.data();
}

}  // namespace

const char* name_of_cm_command(std::uint32_t number) {
  switch (number) {
    case RDMA_USER_CM_CMD_CREATE_ID: return "rdma_create_id";
    case RDMA_USER_CM_CMD_BIND_IP: return "rdma_bind_addr";
    case RDMA_USER_CM_CMD_RESOLVE_IP: return "rdma_resolve_addr";
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE: return "rdma_resolve_route";
    case RDMA_USER_CM_CMD_LISTEN: return "rdma_listen";
    case RDMA_USER_CM_CMD_CONNECT: return "rdma_connect";
    case RDMA_USER_CM_CMD_ACCEPT: return "rdma_accept";
    case RDMA_USER_CM_CMD_REJECT: return "rdma_reject";
    case RDMA_USER_CM_CMD_INIT_QP_ATTR: return "rdma_init_qp_attr";
    case RDMA_USER_CM_CMD_SET_OPTION: return "rdma_set_option";
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST: return "rdma_join_multicast";
    default: return "rdma_cm";
  }
}

bool is_search_for_devices(const rdma_ucm_bind_ip& command) {
  ifaddrs* first = nullptr;
  if (command.addr.sin6_port != 0 || ::getifaddrs(&first) != 0) return false;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list{first, ::freeifaddrs};
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr != nullptr && ip_of(each->ifa_addr) == ip_of(&command.addr)) return true;
  }
  return false;
}

void explain_cm_event(const rdma_ucm_event_resp& event,
                      const std::function<rdma_ucm_query_route_resp()>& query_route) {
  const auto status = static_cast<int>(event.status);
  const auto peer = [&] {
    const rdma_ucm_query_route_resp route = query_route();
    return ip_of(&route.dst_addr);
  };
  if (event.event == address_error_event && status == -ETIMEDOUT) {
    client::explain("rdma_resolve_addr: nothing answers ARP or neighbour discovery for ", peer(),
                    " or its gateway; check the address, and that its host is up");
  } else if (event.event == address_error_event) {
    client::explain("rdma_resolve_addr: no device has a route to ", peer(),
                    "; expected an address that one of the GIDs in `ibv_devinfo -v` can reach. "
                    "Other hosts take a daemon, or `spindrift run --iface`");
  } else if (event.event == unreachable_event && status == -ETIMEDOUT) {
    client::explain("rdma_cm: ", peer(),
                    " did not answer in time; check that its engine runs, "
                    "and that `spindrift doctor ",
                    peer(), "` gets through");
  } else if (event.event == rejected_event && status == invalid_transport) {
    client::explain("rdma_connect: ", peer(),
                    " listens for another type of queue pair; give both ends the same qp_type");
  }
}

}  // namespace spindrift::verbs
