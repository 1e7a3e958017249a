#include <cerrno>
#include <list>
#include <utility>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

Qp create_qp(const End& end, ibv_qp_cap capacity, ibv_qp_type type = IBV_QPT_RC) {
  ibv_qp_init_attr_ex attributes = end.recipe();
  attributes.cap = capacity;
  attributes.qp_type = type;
  return end.create_qp(attributes);
}

TEST_CASE("the port is an active RoCEv2 port with a usable GID", "[objects]") {
  const End end{End::Role::first, {}};
  ibv_port_attr port{};
  REQUIRE(ibv_query_port(end.context.get(), 1, &port) == 0);
  CHECK((port.state == IBV_PORT_ACTIVE && port.link_layer == IBV_LINK_LAYER_ETHERNET));
  ibv_gid_entry gid{};
  REQUIRE(ibv_query_gid_ex(end.context.get(), 1, 0, &gid, 0) == 0);
  CHECK((gid.gid_type == IBV_GID_TYPE_ROCE_V2 && gid.ndev_ifindex != 0));
  std::uint16_t pkey = 0;
  CHECK((ibv_query_pkey(end.context.get(), 1, 0, &pkey) == 0 && pkey == 0xffff));
  CHECK(end.device().orig_attr.node_guid == ibv_get_device_guid(end.context->device));
  CHECK(end.device().orig_attr.sys_image_guid != 0);
  CHECK(ibv_query_pkey(end.context.get(), 1, end.device().orig_attr.max_pkeys, &pkey) != 0);
  CHECK(ibv_query_gid_ex(end.context.get(), 1, port.gid_tbl_len, &gid, 0) != 0);
  CHECK(ibv_query_port(end.context.get(), 2, &port) == EINVAL);
}

TEST_CASE("queues can be as large as advertised, and no larger", "[objects]") {
  const End end{End::Role::first, {}};
  const ibv_device_attr device = end.device().orig_attr;
  const auto depth = static_cast<std::uint32_t>(device.max_qp_wr);
  const auto ranges = static_cast<std::uint32_t>(device.max_sge);
  CHECK(create_qp(end, {depth, depth, ranges, ranges, 0}));
  CHECK(Cq{ibv_create_cq(end.context.get(), device.max_cqe, nullptr, nullptr, 0)});
  for (const ibv_qp_cap& excess : {ibv_qp_cap{depth + 1, 1, 1, 1, 0},
                                   {1, depth + 1, 1, 1, 0},
                                   {1, 1, ranges + 1, 1, 0},
                                   {1, 1, 1, ranges + 1, 0},
                                   {1, 1, 1, 1, 1U << 20}}) {
    CHECK((!create_qp(end, excess) && errno == EINVAL));
  }
  for (const int entries : {-1, 0, device.max_cqe + 1}) {
    CHECK((!Cq{ibv_create_cq(end.context.get(), entries, nullptr, nullptr, 0)} && errno == EINVAL));
  }
}

TEST_CASE("what is not advertised fails with EOPNOTSUPP", "[objects]") {
  const End end{End::Role::first, {}};
  CHECK((!create_qp(end, {1, 1, 1, 1, 0}, IBV_QPT_RAW_PACKET) && errno == EOPNOTSUPP));
  const ibv_device_attr_ex device = end.device();
  if (device.max_dm_size == 0) {
    ibv_alloc_dm_attr wanted{64, 0, 0};
    CHECK(refusal(ibv_alloc_dm(end.context.get(), &wanted)) == EOPNOTSUPP);
  }
  if (device.tso_caps.max_tso == 0) {
    ibv_qp_init_attr_ex wanted = end.recipe();
    wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.send_ops_flags = IBV_QP_EX_WITH_TSO;
    CHECK(refusal(end.create_qp(wanted)) == EOPNOTSUPP);
  }
}

TEST_CASE("an object that is in use cannot be destroyed", "[objects]") {
  End end{End::Role::first, {}};
  CHECK(ibv_destroy_cq(end.send_cq.get()) == EBUSY);
  CHECK(ibv_destroy_comp_channel(end.channel.get()) == EBUSY);
  end.qp.reset();
  CHECK(ibv_dealloc_pd(end.domain.get()) == EBUSY);
  end.region.reset();
  CHECK(ibv_dealloc_pd(end.domain.release()) == 0);
  CHECK(ibv_destroy_cq(end.send_cq.release()) == 0);
}

TEST_CASE("each transition takes its own attributes, and a refused one changes nothing",
          "[objects]") {
  const End end{End::Role::first, {}};
  const Address self = end.address();
  ibv_qp_state state = IBV_QPS_RESET;
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    CAPTURE(next);
    auto [attributes, mask] = end.step(next, self);
    for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1) {
      if ((mask & bit) != 0) CHECK(ibv_modify_qp(end.qp.get(), &attributes, mask & ~bit) == EINVAL);
    }
    CHECK(ibv_modify_qp(end.qp.get(), &attributes, mask | IBV_QP_QKEY) == EINVAL);
    CHECK(end.move_to(IBV_QPS_SQD) == EINVAL);
    CHECK(end.try_post({}) == EINVAL);
    CHECK(end.try_receive({}) == (state == IBV_QPS_RESET ? EINVAL : 0));
    CHECK(end.state() == state);
    end.advance(state = next, self);
  }
  auto [attributes, mask] = end.step(IBV_QPS_INIT, self);
  CHECK(ibv_modify_qp(end.qp.get(), &attributes, mask) == EINVAL);

  ibv_qp_init_attr created{};
  REQUIRE(ibv_query_qp(end.qp.get(), &attributes,
                       IBV_QP_DEST_QPN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_ACCESS_FLAGS,
                       &created) == 0);
  CHECK((attributes.dest_qp_num == self.qpn && attributes.timeout == 14 &&
         attributes.retry_cnt == 7 && attributes.qp_access_flags == remote_access));
  CHECK((created.send_cq == end.send_cq.get() && created.cap.max_send_wr >= 128));
}

TEST_CASE("attributes out of range are refused", "[objects]") {
  const End end{End::Role::first, {}};
  end.advance(IBV_QPS_INIT, end.address());
  auto [attributes, mask] = end.step(IBV_QPS_RTR, end.address());
  SECTION("no GRH") { attributes.ah_attr.is_global = 0; }
  SECTION("GID index") { attributes.ah_attr.grh.sgid_index = 200; }
  SECTION("MTU") { attributes.path_mtu = static_cast<ibv_mtu>(IBV_MTU_4096 + 1); }
  SECTION("READ depth") { attributes.max_dest_rd_atomic = 255; }
  CHECK(ibv_modify_qp(end.qp.get(), &attributes, mask) != 0);
  CHECK(end.state() == IBV_QPS_INIT);
}

TEST_CASE("a post that does not fit is refused, and says which", "[objects]") {
  const Pair pair{{.capacity = {4, 4, 2, 2, 16}}};
  const ibv_qp_cap& capacity = pair.a.options.capacity;
  const ibv_sge byte = pair.a.range(0, 1);
  CHECK(pair.a.try_post({.ranges = std::vector(capacity.max_send_sge + 1, byte)}) == EINVAL);
  CHECK(pair.a.try_receive(std::vector(capacity.max_recv_sge + 1, byte)) == EINVAL);
  CHECK(pair.a.try_post({.ranges = {pair.a.range(0, capacity.max_inline_data + 1)},
                         .flags = IBV_SEND_INLINE}) == EINVAL);

  // With no receive at the peer, none of these can finish.
  std::vector<ibv_send_wr> list(capacity.max_send_wr + 1);
  for (std::size_t index = 0; index < list.size(); ++index) {
    list[index].opcode = IBV_WR_SEND;
    list[index].next = index + 1 < list.size() ? &list[index + 1] : nullptr;
  }
  ibv_send_wr* refused = nullptr;
  CHECK(ibv_post_send(pair.a.qp.get(), list.data(), &refused) == ENOMEM);
  CHECK(refused == &list.back());
}

TEST_CASE("a reset discards what was posted, and the queue pair can be used again", "[objects]") {
  Pair pair;
  pair.a.post(pair.request(IBV_WR_SEND, 8));
  pair.a.receive({pair.a.range(0, 8)}, 1);
  for (End* end : {&pair.a, &pair.b}) {
    REQUIRE(end->move_to(IBV_QPS_RESET) == 0);
    end->options.psn = 0x654321;
  }
  pair.a.connect(pair.b.address());
  pair.b.connect(pair.a.address());
  pair.a.receive({pair.a.range(0, 8)}, 2);
  CHECK(pair.b.perform({.ranges = {pair.b.range(0, 8)}}) == IBV_WC_SUCCESS);
  CHECK(pair.a.received().wr_id == 2);
  CHECK(End::is_empty(*pair.a.send_cq));
}

TEST_CASE("a transition may be made to depend on the present state", "[objects]") {
  const Pair pair;
  ibv_qp_attr attributes{};
  attributes.qp_state = attributes.cur_qp_state = IBV_QPS_RTS;
  CHECK(ibv_modify_qp(pair.a.qp.get(), &attributes, IBV_QP_STATE | IBV_QP_CUR_STATE) == 0);
  attributes.cur_qp_state = IBV_QPS_SQD;
  CHECK(ibv_modify_qp(pair.a.qp.get(), &attributes, IBV_QP_STATE | IBV_QP_CUR_STATE) == EINVAL);
}

TEST_CASE("a queue pair that is reset or destroyed takes its completions with it", "[objects]") {
  End end{End::Role::first, {}};
  Qp other = end.create_qp(end.recipe());
  for (std::uint64_t id = 0; id < 6; ++id) {
    std::swap(end.qp, other);
    if (id < 2) end.advance(IBV_QPS_INIT, end.address());
    end.receive({}, id);
    REQUIRE(end.move_to(IBV_QPS_ERR) == 0);
  }
  if (GENERATE(true, false)) {
    REQUIRE(end.move_to(IBV_QPS_RESET) == 0);
  } else {
    end.qp.reset();
  }
  for (const std::uint64_t id : {0, 2, 4}) CHECK(end.received().wr_id == id);
  CHECK(End::is_empty(*end.receive_cq));
}

TEST_CASE("a thousand queue pairs work at once, also after a thousand others", "[objects]") {
  Pair pair{{.completions = 1024}};
  for (std::size_t round = 0; round < 2; ++round) {
    std::list<Qp> kept;
    for (std::size_t index = 0; index < 1000; ++index) {
      for (End* end : {&pair.a, &pair.b}) {
        kept.push_back(std::exchange(end->qp, create_qp(*end, {64, 64, 1, 1, 0})));
        REQUIRE(end->qp);
      }
      pair.a.connect(pair.b.address());
      pair.b.connect(pair.a.address());
      pair.a.post(pair.request(IBV_WR_RDMA_WRITE, 32, 32 * (1000 * round + index)));
    }
    for (int index = 0; index < 1000; ++index) REQUIRE(pair.a.sent().status == IBV_WC_SUCCESS);
  }
  CHECK(std::equal(pair.a.bytes.begin(), pair.a.bytes.begin() + 64'000, pair.b.bytes.begin()));
}

TEST_CASE("completion channels can be made and destroyed without end", "[objects]") {
  const End end{End::Role::first, {}};
  for (int count = 0; count < 5000; ++count) {
    REQUIRE(Channel{ibv_create_comp_channel(end.context.get())});
  }
}

}  // namespace
}  // namespace verbs_test
