#include "fuzz/party.hpp"

namespace spindrift::fuzz {
namespace {

constexpr std::array kinds{IBV_QPT_RC,    IBV_QPT_UC,       IBV_QPT_UD,
                           abi::srd_type, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV};
constexpr std::uint32_t depth = 8;

std::size_t opposite_of(std::size_t kind) {
  return kinds[kind] == IBV_QPT_XRC_SEND || kinds[kind] == IBV_QPT_XRC_RECV ? kind ^ 1 : kind;
}

}  // namespace

Party::Party(sim::World& world, sim::Host& host)
    : application(world, host),
      key_(application.register_memory(bytes_)),
      shared_(application, depth) {
  application.memory().permits = [this](const memory::Copy& copy) {
    has_strayed_ |= copy.length > size || copy.address - address() > size - copy.length;
    return !has_strayed_;
  };
  for (const ibv_qp_type kind : kinds) {
    const bool is_offered = kind != abi::srd_type || host.device().config().spray;
    qps_.emplace_back(application, sim::QueuePairOptions{is_offered ? kind : IBV_QPT_UD, depth});
  }
}

void Party::connect(Party& peer) {
  for (std::size_t kind = 0; kind < kinds.size(); ++kind)
    sim::connect(qps_[kind], peer.qps_[opposite_of(kind)], {.mtu = IBV_MTU_1024});
}

void Party::post(Party& peer, Script& script) {
  const std::size_t kind = script.below(kinds.size() - 1);
  const std::size_t units = script.below(4);
  ibv_sge range{address(), static_cast<std::uint32_t>(units << script.below(13)), key_};
  ibv_send_wr request{};
  request.sg_list = &range;
  request.num_sge = 1;
  request.opcode = static_cast<ibv_wr_opcode>(script.below(IBV_WR_SEND_WITH_INV + 1));
  if (request.opcode == IBV_WR_BIND_MW) return;
  request.send_flags = script.byte() & 0xfU;
  request.qp_type.xrc.remote_srqn = peer.shared_.number();
  if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
      request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {peer.address(), 1, 0, peer.key_};
  } else {
    request.wr.rdma = {peer.address(), peer.key_};
  }
  sim::Application::QueuePair& target = peer.qps_[kind];
  abi::is_addressed(kinds[kind]) ? qps_[kind].post_to(target.as_destination(), request)
                                 : qps_[kind].post(request);
  ibv_sge room{peer.address(), size, peer.key_};
  const ibv_recv_wr receive{0, nullptr, &room, 1};
  if (script.below(8) != 7)
    kinds[kind] == IBV_QPT_XRC_SEND ? peer.shared_.post(receive) : target.post(receive);
}

void Party::poll() {
  for (sim::Application::QueuePair& each : qps_) {
    while (each.poll_send() || each.poll_receive() || shared_.poll()) {
    }
  }
}

void Party::check_that_it_reaches(Party& peer, sim::World& world) {
  sim::Application::QueuePair& sender = qps_.front();
  sim::connect(sender, peer.qps_.front());
  std::ranges::fill(bytes_, 0x5a);
  ibv_sge range{address(), size, key_};
  ibv_send_wr request{};
  request.sg_list = &range;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma = {peer.address(), peer.key_};
  sender.post(request);
  std::optional<ibv_wc> done;
  world.run_until([&] { return (done = sender.poll_send()).has_value(); }, 5s);
  property::expect(done && done->status == IBV_WC_SUCCESS && bytes_ == peer.bytes_,
                   "a bystander was harmed");
}

}  // namespace spindrift::fuzz
