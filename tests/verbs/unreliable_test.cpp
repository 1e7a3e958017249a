// UD and UC. Those marked [lossless] expect every packet to arrive, once.
#include <algorithm>
#include <list>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

struct DatagramPair : Pair {
  DatagramPair() : Pair({.type = IBV_QPT_UD}) {}

  Request datagram(std::size_t length, std::uint32_t key = qkey) const {
    return {.ranges = {a.range(0, length)}, .remote = b.qp->qp_num, .rkey = key, .ah = to_b.get()};
  }

  Ah to_b = a.create_ah(b.address().gid);
};

/// 239.1.x.y
ibv_gid group(int number = 0) {
  const auto byte = [&](int shift) { return static_cast<std::uint8_t>(number >> shift); };
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, byte(8), byte(0)}};
}

bool holds(const End& receiver, std::size_t offset, const End& sender, std::size_t length) {
  return std::ranges::equal(std::span{receiver.bytes}.subspan(offset, length),
                            std::span{sender.bytes}.first(length));
}

TEST_CASE("a datagram follows its IP header, from which it can be answered", "[ud][lossless]") {
  DatagramPair pair;
  const std::size_t length = GENERATE(0, 1, 1024);
  pair.b.receive({pair.b.range(0, 7), pair.b.range(7, grh_size + length - 7)});
  Request request = pair.datagram(length);
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.immediate = 77;
  CHECK(pair.a.perform(request) == IBV_WC_SUCCESS);
  ibv_wc received = pair.b.received();
  CHECK((received.status == IBV_WC_SUCCESS && received.byte_len == grh_size + length));
  CHECK((received.wc_flags == (IBV_WC_GRH | IBV_WC_WITH_IMM) && received.imm_data == 77));
  CHECK(received.src_qp == pair.a.qp->qp_num);
  CHECK(holds(pair.b, grh_size, pair.a, length));

  const Ah back{made(ibv_create_ah_from_wc(pair.b.domain.get(), &received,
                                           reinterpret_cast<ibv_grh*>(pair.b.bytes.data()), 1))};
  pair.a.receive({pair.a.range(0, grh_size)});
  CHECK(pair.b.perform({.remote = received.src_qp, .rkey = qkey, .ah = back.get()}) ==
        IBV_WC_SUCCESS);
  CHECK(pair.a.received().src_qp == pair.b.qp->qp_num);
}

TEST_CASE("a datagram with the wrong Q_Key is dropped, and a privileged one means our own",
          "[ud][lossless]") {
  const DatagramPair pair;
  pair.b.receive({pair.b.range(0, 100)});
  CHECK(pair.a.perform(pair.datagram(1, qkey + 1)) == IBV_WC_SUCCESS);
  CHECK(pair.a.perform(pair.datagram(2, 0x80000000)) == IBV_WC_SUCCESS);
  CHECK(pair.b.received().byte_len == grh_size + 2);
}

TEST_CASE("an unreliable message that is too long fails only its receive", "[ud][lossless]") {
  const bool is_datagram = GENERATE(true, false);
  const DatagramPair datagrams;
  const Pair connected{{.type = IBV_QPT_UC}};
  const Pair& pair = is_datagram ? datagrams : connected;
  const std::size_t room = is_datagram ? grh_size + 8 : 8;
  for (const std::size_t length : {9, 8}) {
    pair.b.receive({pair.b.range(0, room)});
    pair.a.post(is_datagram ? datagrams.datagram(length) : pair.request(IBV_WR_SEND, length));
    CHECK(pair.b.received().status == (length == 9 ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS));
  }
  CHECK(is_blank(std::span{pair.b.bytes}.subspan(room)));
}

TEST_CASE("after a failed send a UD queue pair still receives, and can send again",
          "[ud][lossless]") {
  const DatagramPair pair;
  pair.a.receive({pair.a.range(0, grh_size)});
  CHECK(pair.a.perform(pair.datagram(4097)) == IBV_WC_LOC_LEN_ERR);
  CHECK(pair.a.state() == IBV_QPS_SQE);
  CHECK(pair.a.perform(pair.datagram(1)) == IBV_WC_WR_FLUSH_ERR);
  const Ah to_a = pair.b.create_ah(pair.a.address().gid);
  pair.b.post({.remote = pair.a.qp->qp_num, .rkey = qkey, .ah = to_a.get()});
  CHECK(pair.a.received().status == IBV_WC_SUCCESS);

  REQUIRE(pair.a.move_to(IBV_QPS_RTS) == 0);
  pair.b.receive({pair.b.range(0, 100)});
  CHECK(pair.a.perform(pair.datagram(3)) == IBV_WC_SUCCESS);
  CHECK(pair.b.received().byte_len == grh_size + 3);
}

TEST_CASE("each type of queue pair refuses the requests that it does not have", "[ud]") {
  const DatagramPair datagrams;
  Request write = datagrams.datagram(8);
  write.opcode = IBV_WR_RDMA_WRITE;
  CHECK(datagrams.a.try_post(write) == EINVAL);
  CHECK(datagrams.a.try_post({}) == EINVAL);  // no address
  const Pair connected{{.type = IBV_QPT_UC}};
  for (const ibv_wr_opcode opcode :
       {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND_WITH_INV}) {
    CHECK(connected.a.try_post(connected.request(opcode, 8)) == EINVAL);
  }
}

TEST_CASE("multicast reaches each member once, the sender among them",
          "[ud][lossless][multicast]") {
  const DatagramPair pair;
  const End third{End::Role::second, pair.a.options};
  third.connect({});
  const ibv_gid address = group();
  const Ah to_group = pair.a.create_ah(address);
  for (const End* end : {&pair.a, &pair.b, &pair.b, &third}) {
    REQUIRE(ibv_attach_mcast(end->qp.get(), &address, 0) == 0);
    for (int count = 0; count < 2; ++count) end->receive({end->range(1000, 100)});
  }
  CHECK(ibv_destroy_qp(third.qp.get()) == EBUSY);
  for (const std::size_t length : {8, 9}) {
    pair.a.post({.ranges = {pair.a.range(0, length)},
                 .remote = 0xffffff,
                 .rkey = qkey,
                 .ah = to_group.get()});
    for (const End* end : {&pair.a, &pair.b}) CHECK(end->received().byte_len == grh_size + length);
    if (length == 9) break;
    CHECK(third.received().byte_len == grh_size + length);
    REQUIRE(ibv_detach_mcast(third.qp.get(), &address, 0) == 0);
  }
  CHECK(holds(pair.b, 1000 + grh_size, pair.a, 9));
  CHECK(End::is_empty(*third.receive_cq));
  for (const End* end : {&pair.a, &pair.b})
    CHECK(ibv_detach_mcast(end->qp.get(), &address, 0) == 0);
  CHECK(ibv_detach_mcast(pair.a.qp.get(), &address, 0) == EINVAL);
  const ibv_gid unicast = pair.b.address().gid;
  CHECK(ibv_attach_mcast(pair.a.qp.get(), &unicast, 0) == EINVAL);
}

TEST_CASE("there can be as many groups and members as advertised, and no more", "[ud][large]") {
  const End end{End::Role::first, {.capacity = {1, 1, 1, 1, 0}, .type = IBV_QPT_UD}};
  const ibv_device_attr device = end.device().orig_attr;
  std::list<Qp> members;
  const auto for_all = [&](auto* change) {
    int done = 0;
    for (int number = 0; number < device.max_mcast_grp; ++number) {
      const ibv_gid address = group(number);
      for (const Qp& member : members) done += change(member.get(), &address, 0) == 0 ? 1 : 0;
    }
    return done;
  };
  while (std::ssize(members) < device.max_mcast_qp_attach)
    members.push_back(end.create_qp(end.recipe()));
  CHECK(for_all(ibv_attach_mcast) == device.max_total_mcast_qp_attach);
  for (const ibv_gid& address : {group(0), group(device.max_mcast_grp)}) {
    CHECK(ibv_attach_mcast(end.qp.get(), &address, 0) == ENOMEM);
  }
  CHECK(for_all(ibv_detach_mcast) == device.max_total_mcast_qp_attach);
}

TEST_CASE("UC carries SENDs and WRITEs of many packets", "[uc][lossless]") {
  const Pair pair{{.mtu = IBV_MTU_256, .type = IBV_QPT_UC}};
  pair.b.receive({pair.b.range(0, 5000)});
  pair.b.receive({});
  CHECK(pair.a.perform(pair.request(IBV_WR_SEND, 5000)) == IBV_WC_SUCCESS);
  CHECK(pair.a.perform(pair.request(IBV_WR_RDMA_WRITE, 1000, 5000)) == IBV_WC_SUCCESS);
  CHECK(pair.a.perform(pair.request(IBV_WR_RDMA_WRITE_WITH_IMM, 1000, 6000)) == IBV_WC_SUCCESS);
  CHECK(pair.b.received().byte_len == 5000);
  CHECK(pair.b.received().opcode == IBV_WC_RECV_RDMA_WITH_IMM);
  CHECK(holds(pair.b, 0, pair.a, 7000));
}

TEST_CASE("UC drops a WRITE with a bad key, and goes on", "[uc][lossless]") {
  const Pair pair{{.mtu = IBV_MTU_256, .type = IBV_QPT_UC}};
  Request write = pair.request(IBV_WR_RDMA_WRITE, 1000);
  write.rkey ^= 1;
  pair.b.receive({});
  CHECK(pair.a.perform(write) == IBV_WC_SUCCESS);
  CHECK(pair.a.perform({}) == IBV_WC_SUCCESS);
  CHECK(pair.b.received().status == IBV_WC_SUCCESS);
  CHECK(is_blank(pair.b.bytes));
}

}  // namespace
}  // namespace verbs_test
