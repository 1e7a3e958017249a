#include "engine/network.hpp"

#include "transport/attributes.hpp"

namespace spindrift::engine {

std::optional<ibv_mtu> largest_mtu_within(std::size_t frame_limit) {
  for (const ibv_mtu mtu : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512, IBV_MTU_256}) {
    if (transport::mtu_bytes(mtu) + largest_ip_overhead <= frame_limit) return mtu;
  }
  return {};
}

std::optional<wire::LocalAddress> EmulatedNetwork::source_for(const wire::IpAddress& peer,
                                                              std::uint32_t /*scope*/) {
  return has_route({address_, peer}) ? std::optional{address_} : std::nullopt;
}

bool EmulatedNetwork::has_route(const wire::Ends& ends) {
  return ends.peer.is_v4() == address_.ip.is_v4() &&
         (ends.peer.is_multicast() || has_host_(ends.peer));
}

std::optional<NextHop> EmulatedNetwork::find_next_hop(const wire::Ends& ends) {
  return NextHop{wire::emulated_mac(ends.peer)};
}

}  // namespace spindrift::engine
