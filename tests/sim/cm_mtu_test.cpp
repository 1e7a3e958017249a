// rdma_cm between hosts whose links differ.
#include "sim/await_event.hpp"
#include "support/catch.hpp"

namespace spindrift::sim {
namespace {

HostOptions host_with_mtu(ibv_mtu mtu) {
  HostOptions options;
  options.device.link_state.mtu = mtu;
  return options;
}

TEST_CASE("both ends of a connection get the smaller of their MTUs", "[cm]") {
  const ibv_mtu of_client = GENERATE(IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096);
  const ibv_mtu of_server = GENERATE(IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096);
  // Over the long way a request is repeated before its answer comes, so each REJ comes twice or
  // more.
  World world{{.delay = GENERATE(as<Duration>{}, 10us, 20ms)}, 1};
  CmApplication client{world.add_host(host_with_mtu(of_client))};
  CmApplication server{world.add_host(host_with_mtu(of_server))};
  server.listen();
  cm::Identifier& active = client.connect(server.address);
  cm::Identifier& passive = *await_event(world, server, cm::EventType::connect_request).subject;
  passive.accept({}, 2);
  await_event(world, client, cm::EventType::connect_response);
  for (const cm::Identifier* end : {&active, &passive})
    CHECK(end->attributes_for(IBV_QPS_RTR).attributes.path_mtu == std::min(of_client, of_server));
}

}  // namespace
}  // namespace spindrift::sim
