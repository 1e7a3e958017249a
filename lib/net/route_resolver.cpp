#include "net/route_resolver.hpp"

namespace spindrift::net {

std::optional<ibv_mtu> max_mtu_within(std::size_t frame_limit, std::size_t sealing_overhead) {
  for (const ibv_mtu mtu : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512, IBV_MTU_256}) {
    if ((128U << mtu) + wire::max_ip_overhead + sealing_overhead <= frame_limit) return mtu;
  }
  return {};
}

std::optional<wire::LocalAddress> EmulatedResolver::source_for(const wire::IpAddress& peer,
                                                               std::uint32_t /*scope*/) {
  return has_route({address_, peer}) ? std::optional{address_} : std::nullopt;
}

bool EmulatedResolver::has_route(const wire::AddressPair& ends) {
  return ends.peer.is_v4() == address_.ip.is_v4() &&
         (ends.peer.is_multicast() || has_host_(ends.peer));
}

std::optional<NextHop> EmulatedResolver::find_next_hop(const wire::AddressPair& ends) {
  return NextHop{wire::emulated_mac(ends.peer)};
}

}  // namespace spindrift::net
