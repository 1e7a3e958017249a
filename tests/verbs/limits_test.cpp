// Each advertised capability has a test, and each advertised count can be reached.
#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

bool is_served_by_an_agent() {
  const char* directory = std::getenv("SPINDRIFT_RUN_DIR");
  return directory != nullptr &&
         std::filesystem::exists(std::filesystem::path{directory} / "spindrift-agent");
}

TEST_CASE("the capabilities that are advertised are those that have tests", "[limits][unpinned]") {
  const End end{End::Role::first, {}};
  const ibv_device_attr_ex device = end.device();
  CHECK(device.device_cap_flags_ex == (IBV_DEVICE_CURR_QP_STATE_MOD |    // objects_test
                                       IBV_DEVICE_SYS_IMAGE_GUID |       // objects_test
                                       IBV_DEVICE_RC_RNR_NAK_GEN |       // errors_test
                                       IBV_DEVICE_SRQ_RESIZE |           // shared_test
                                       IBV_DEVICE_XRC |                  // shared_test
                                       IBV_DEVICE_MEM_WINDOW |           // keys_test
                                       IBV_DEVICE_MEM_WINDOW_TYPE_2B));  // keys_test
  // The cases in keys_test, departures_test and extended_test go by these two.
  const bool is_local = !is_served_by_an_agent();
  CHECK(device.odp_caps.general_caps ==
        (is_local ? IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT : 0U));
  CHECK((device.completion_timestamp_mask != 0) == is_local);
  CHECK(device.orig_attr.atomic_cap == IBV_ATOMIC_HCA);  // transfer_test
  ibv_port_attr port{};
  REQUIRE(ibv_query_port(end.context.get(), 1, &port) == 0);
  CHECK(port.port_cap_flags == (IBV_PORT_CM_SUP |          // cm_test
                                IBV_PORT_IP_BASED_GIDS));  // objects_test
}

TEST_CASE("every operation that claims paging on demand works on untouched pages",
          "[limits][lossless]") {
  if (lacks_paging_on_demand()) return;
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
  const bool shares_receives = GENERATE(false, true);
  const Pages pages{1 << 20};
  Pair pair{{.type = type}};
  const auto claims = pair.a.device().odp_caps.per_transport_caps;
  const std::uint32_t claimed =
      std::array{claims.rc_odp_caps, claims.uc_odp_caps, claims.ud_odp_caps}.at(type - IBV_QPT_RC);
  if (shares_receives) {
    ibv_srq_init_attr wanted{nullptr, {1, 1, 0}};
    pair.b.srq.reset(made(ibv_create_srq(pair.b.domain.get(), &wanted)));
  }
  pair.reconnect();
  pair.a.region =
      pair.a.register_memory(pages.bytes.first(1 << 19), any_access | IBV_ACCESS_ON_DEMAND);
  pair.b.region =
      pair.b.register_memory(pages.bytes.last(1 << 19), any_access | IBV_ACCESS_ON_DEMAND);
  const Ah ah = pair.a.create_ah(pair.b.address().gid);

  constexpr std::uint32_t sending =
      IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
  REQUIRE((claimed & sending) == sending);
  Request send = pair.request(IBV_WR_SEND, 8);
  if (type == IBV_QPT_UD)
    send = {.ranges = send.ranges, .remote = pair.b.qp->qp_num, .rkey = qkey, .ah = ah.get()};
  pair.b.receive({pair.b.range(0, 100)});
  CHECK(pair.a.perform(send) == IBV_WC_SUCCESS);
  CHECK(pair.b.received().status == IBV_WC_SUCCESS);
  std::size_t offset = 0;
  for (const auto& [claim, opcode] : {std::pair{IBV_ODP_SUPPORT_WRITE, IBV_WR_RDMA_WRITE},
                                      {IBV_ODP_SUPPORT_READ, IBV_WR_RDMA_READ},
                                      {IBV_ODP_SUPPORT_ATOMIC, IBV_WR_ATOMIC_FETCH_AND_ADD}}) {
    if ((claimed & claim) != 0)
      CHECK(pair.a.perform(pair.request(opcode, 8, offset += 1 << 16)) == IBV_WC_SUCCESS);
  }
}

TEST_CASE("the widest list, the longest inline data and the most READs all work", "[limits]") {
  const ibv_device_attr device = End{End::Role::first, {}}.device().orig_attr;
  const auto widest = static_cast<std::uint32_t>(device.max_sge_rd);
  Pair pair{{.size = 1 << 20,
             .reads = static_cast<std::uint8_t>(
                 std::min(device.max_qp_rd_atom, device.max_qp_init_rd_atom)),
             .capacity = {1024, 1, widest, 1, 512}}};
  Request write = pair.request(IBV_WR_RDMA_WRITE, pair.a.options.capacity.max_inline_data);
  write.flags |= IBV_SEND_INLINE;
  REQUIRE(pair.a.perform(write) == IBV_WC_SUCCESS);
  Request read = pair.request(IBV_WR_RDMA_READ, 0);
  for (std::size_t index = 1; index <= 3UL * pair.a.options.reads; ++index) {
    read.ranges.clear();
    for (std::size_t piece = 0; piece < widest; ++piece)
      read.ranges.push_back(pair.a.range(1000 * index + piece, 1));
    pair.a.post(read);
  }
  for (std::size_t index = 1; index <= 3UL * pair.a.options.reads; ++index) {
    CHECK(pair.a.sent().status == IBV_WC_SUCCESS);
    CHECK(
        std::ranges::equal(std::span{pair.a.bytes}.subspan(1000 * index, widest), pattern(widest)));
  }

  REQUIRE(pair.a.move_to(IBV_QPS_SQD) == 0);
  ibv_qp_attr excess{};
  excess.max_rd_atomic = static_cast<std::uint8_t>(device.max_qp_init_rd_atom + 1);
  excess.max_dest_rd_atomic = static_cast<std::uint8_t>(device.max_qp_rd_atom + 1);
  for (const int mask : {IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_MAX_DEST_RD_ATOMIC}) {
    CHECK(ibv_modify_qp(pair.a.qp.get(), &excess, mask) == EINVAL);
  }
}

TEST_CASE("there can be as many objects as advertised, and no more", "[limits][large]") {
  const End end{End::Role::first, {.capacity = {1, 1, 1, 1, 0}}};
  const ibv_device_attr device = end.device().orig_attr;
  ibv_context* context = end.context.get();
  ibv_pd* domain = end.domain.get();
  // The last one is destroyed, to show that its place can be taken again. Closing frees the rest.
  const auto count_up_to_limit = [](auto&& create, auto* destroy) {
    int count = 0;
    decltype(create()) last = nullptr;
    for (auto* next = create(); next != nullptr; next = create(), ++count) last = next;
    CHECK(errno == ENOMEM);
    CHECK((last != nullptr && destroy(last) == 0 && create() != nullptr));
    return count;
  };
  ibv_qp_init_attr_ex qp = end.recipe();
  ibv_srq_init_attr srq{nullptr, {1, 1, 0}};
  ibv_ah_attr route = End::route_to(end.address().gid);
  // The end has a few of its own.
  CHECK(count_up_to_limit([&] { return ibv_alloc_pd(context); }, ibv_dealloc_pd) + 1 ==
        device.max_pd);
  CHECK(count_up_to_limit([&] { return ibv_create_cq(context, 1, nullptr, nullptr, 0); },
                          ibv_destroy_cq) +
            2 ==
        device.max_cq);
  CHECK(count_up_to_limit([&] { return ibv_create_qp_ex(context, &qp); }, ibv_destroy_qp) + 1 ==
        device.max_qp);
  CHECK(count_up_to_limit([&] { return ibv_create_srq(domain, &srq); }, ibv_destroy_srq) ==
        device.max_srq);
  CHECK(count_up_to_limit([&] { return ibv_create_ah(domain, &route); }, ibv_destroy_ah) ==
        device.max_ah);
  CHECK(count_up_to_limit([&] { return ibv_alloc_mw(domain, IBV_MW_TYPE_1); }, ibv_dealloc_mw) ==
        device.max_mw);
  // Each is also as large as a region can be.
  CHECK(count_up_to_limit(
            [&] { return ibv_reg_mr(domain, nullptr, device.max_mr_size, IBV_ACCESS_ON_DEMAND); },
            ibv_dereg_mr) +
            1 ==
        device.max_mr);
}

}  // namespace
}  // namespace verbs_test
