// What a program's standard error gets for its mistakes, and for its probes. A process hears of
// each kind once, so no two checks here are of one kind.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <string>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

/// The action returns an errno, which must be that one.
std::string complaint_of(int error, const std::function<int()>& action) {
  const int saved = ::dup(STDERR_FILENO);
  const int file = ::memfd_create("stderr", 0);
  ::dup2(file, STDERR_FILENO);
  const int result = action();
  ::dup2(saved, STDERR_FILENO);
  std::string text(4096, '\0');
  text.resize(::pread(file, text.data(), text.size(), 0));
  ::close(saved);
  ::close(file);
  CHECK(result == error);
  return text;
}

void check_explained(int error, std::initializer_list<std::string> phrases,
                     const std::function<int()>& mistake) {
  const std::string line = complaint_of(error, mistake);
  CAPTURE(line);
  CHECK(line.starts_with("spindrift: "));
  CHECK(std::ranges::count(line, '\n') == 1);
  for (const std::string& phrase : phrases) {
    CAPTURE(phrase);
    CHECK(line.find(phrase) != std::string::npos);
  }
  CHECK(complaint_of(error, mistake).empty());
}

ibv_gid gid_from(const char* text) {
  ibv_gid gid{};
  REQUIRE(::inet_pton(AF_INET6, text, &gid) == 1);
  return gid;
}

std::string hex(std::uint64_t value) {
  std::array<char, 20> text{};
  std::snprintf(text.data(), text.size(), "0x%" PRIx64, value);
  return text.data();
}

TEST_CASE("a bad change of a queue pair is explained", "[mistakes]") {
  const End end{End::Role::first, {}};
  const auto changed = [&](ibv_qp_state to, auto change) {
    return [&end, step = end.step(to, end.address()), change] {
      auto [attributes, mask] = step;
      change(attributes, mask);
      return ibv_modify_qp(end.qp.get(), &attributes, mask);
    };
  };
  const auto check = [&](ibv_qp_state to, std::initializer_list<std::string> phrases, auto change) {
    check_explained(EINVAL, phrases, changed(to, change));
  };
  check(IBV_QPS_RTR, {"ibv_modify_qp: ", "RESET to RTR", "go to INIT"}, [](auto&, int&) {});
  check(IBV_QPS_INIT, {"port_num is 2; expected 1"}, [](auto& to, int&) { to.port_num = 2; });
  check(IBV_QPS_INIT, {"pkey_index is 1; expected 0"}, [](auto& to, int&) { to.pkey_index = 1; });
  check(IBV_QPS_INIT, {"lacks IBV_QP_ACCESS_FLAGS | IBV_QP_PORT,"},
        [](auto&, int& mask) { mask &= ~(IBV_QP_PORT | IBV_QP_ACCESS_FLAGS); });
  check(IBV_QPS_INIT, {"has IBV_QP_QKEY,", "RC"}, [](auto&, int& mask) { mask |= IBV_QP_QKEY; });
  end.advance(IBV_QPS_INIT, end.address());
  check(IBV_QPS_RTR, {"LID 7", "GID", "is_global"}, [](auto& to, int&) {
    to.ah_attr.is_global = 0;
    to.ah_attr.dlid = 7;
  });
  check(IBV_QPS_RTR, {"GID index 2 is empty", "index 0, which is 127.0.0.1"},
        [](auto& to, int&) { to.ah_attr.grh.sgid_index = 2; });
  CHECK(complaint_of(EINVAL,
                     changed(IBV_QPS_RTR, [](auto& to, int&) { to.ah_attr.grh.sgid_index = 5; }))
            .empty());
  check(IBV_QPS_RTR, {"GID index 200 is past"},
        [](auto& to, int&) { to.ah_attr.grh.sgid_index = 200; });
  check(IBV_QPS_RTR, {"IPv4 address 127.0.0.1", "IPv6 address fe80::1"},
        [gid = gid_from("fe80::1")](auto& to, int&) { to.ah_attr.grh.dgid = gid; });
  check(IBV_QPS_RTR, {"all zeros"}, [](auto& to, int&) { to.ah_attr.grh.dgid = {}; });
  check(IBV_QPS_RTR, {"max_dest_rd_atomic is 17; expected at most 16"},
        [](auto& to, int&) { to.max_dest_rd_atomic = 17; });
  end.advance(IBV_QPS_RTR, end.address());
  check(IBV_QPS_RTS, {"retry_cnt is 8"}, [](auto& to, int&) { to.retry_cnt = 8; });
  check(IBV_QPS_RTS, {"max_rd_atomic is 64"}, [](auto& to, int&) { to.max_rd_atomic = 64; });
}

TEST_CASE("a bad address handle or region is explained", "[mistakes]") {
  const End end{End::Role::first, {}};
  ibv_ah_attr route = End::route_to(end.address().gid);
  const auto create_ah = [&] { return refusal(Ah{ibv_create_ah(end.domain.get(), &route)}); };
  route.grh.sgid_index = 4;
  check_explained(EINVAL, {"ibv_create_ah: GID index 4 is empty", "index 0"}, create_ah);
  route.is_global = 0;
  check_explained(EINVAL, {"ibv_create_ah: ", "needs a GID"}, create_ah);

  const auto page = static_cast<std::size_t>(::getpagesize());
  const Pages pages{3 * page};
  std::uint8_t* const second = &pages.bytes[page];
  const std::string at = hex(reinterpret_cast<std::uintptr_t>(second));
  const auto registering = [&](unsigned access) {
    return [&, access] {
      return refusal(Region{ibv_reg_mr(end.domain.get(), pages.bytes.data(), 2 * page, access)});
    };
  };
  check_explained(EINVAL, {"ibv_reg_mr: ", "REMOTE_WRITE; add IBV_ACCESS_LOCAL_WRITE"},
                  registering(IBV_ACCESS_REMOTE_WRITE));
  ::mprotect(second, page, PROT_READ);
  check_explained(EFAULT, {at + " is read-only"}, registering(any_access));
  ::mprotect(second, page, PROT_NONE);
  check_explained(EFAULT, {at + " cannot be read"}, registering(0));
  ::munmap(second, page);
  check_explained(EFAULT, {at + " is not mapped"}, registering(0));
}

TEST_CASE("a bad post is explained", "[mistakes]") {
  const End idle{End::Role::first, {}};
  check_explained(EINVAL, {"send", "in RESET", "RTS"}, [&] { return idle.try_post({}); });
  check_explained(EINVAL, {"receive", "in RESET", "INIT"}, [&] { return idle.try_receive({}); });
  const Pair pair{{.type = IBV_QPT_UC}};
  const std::vector five(5, pair.a.range(0, 1));
  check_explained(EINVAL, {"5 SGEs", "max_send_sge is 4"}, [&] {
    return pair.a.try_post({IBV_WR_SEND, five});
  });
  check_explained(EINVAL, {"5 SGEs", "takes 4"}, [&] { return pair.a.try_receive(five); });
  check_explained(EINVAL, {"129 bytes inline", "max_inline_data is 128"}, [&] {
    return pair.a.try_post({.ranges = {pair.a.range(0, 129)}, .flags = IBV_SEND_INLINE});
  });
  check_explained(EINVAL, {"UC does not take the opcode RDMA_READ", "one of RDMA_WRITE,"},
                  [&] { return pair.a.try_post(pair.request(IBV_WR_RDMA_READ, 8)); });
  const Pair datagrams{{.type = IBV_QPT_UD}};
  check_explained(EINVAL, {"address handle is NULL"}, [&] { return datagrams.a.try_post({}); });
}

TEST_CASE("an object that is in use, missing or another context's is explained", "[mistakes]") {
  const Pair pair;
  const End& end = pair.a;
  check_explained(EBUSY, {"ibv_dealloc_pd: ", "in use, by 2"},
                  [&] { return ibv_dealloc_pd(end.domain.get()); });
  check_explained(EBUSY, {"ibv_destroy_cq: ", "queue pairs"},
                  [&] { return ibv_destroy_cq(end.send_cq.get()); });
  ibv_qp_init_attr_ex recipe = end.recipe();
  const auto create = [&] { return refusal(end.create_qp(recipe)); };
  recipe.recv_cq = nullptr;
  check_explained(EINVAL, {"ibv_create_qp: the completion queue is NULL"}, create);
  recipe.recv_cq = pair.b.receive_cq.get();
  check_explained(EINVAL, {"completion queue is of another ibv_context"}, create);
  check_explained(EINVAL, {"comp_vector is 1; expected 0"}, [&] {
    return refusal(Cq{ibv_create_cq(end.context.get(), 1, nullptr, nullptr, 1)});
  });
  const ibv_gid group = gid_from("::ffff:239.1.2.3");
  check_explained(EINVAL, {"ibv_attach_mcast: ", "RC; only UD"},
                  [&] { return ibv_attach_mcast(end.qp.get(), &group, 0); });
}

TEST_CASE("rdma_cm's refusals are explained", "[mistakes]") {
  const std::unique_ptr<rdma_event_channel, Destroyer<rdma_destroy_event_channel>> channel{
      made(rdma_create_event_channel())};
  rdma_cm_id* id = nullptr;
  REQUIRE(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP) == 0);
  const std::unique_ptr<rdma_cm_id, Destroyer<rdma_destroy_id>> owner{id};
  sockaddr_in address{AF_INET, 0, {::inet_addr("192.0.2.77")}, {}};
  auto* any = reinterpret_cast<sockaddr*>(&address);
  const auto error_of = [](int result) { return result == 0 ? 0 : errno; };
  const auto next_event = [&] {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(channel.get(), &event) != 0) return errno;
    const int status = -event->status;
    rdma_ack_cm_event(event);
    return status;
  };
  const auto resolve = [&] {
    return rdma_resolve_addr(id, nullptr, any, 2000) == 0 ? next_event() : errno;
  };
  check_explained(EADDRNOTAVAIL, {"rdma_bind_addr: ", "192.0.2.77", "(127.0.0.1, 127.0.0.2)"},
                  [&] { return error_of(rdma_bind_addr(id, any)); });
  check_explained(EHOSTUNREACH, {"rdma_resolve_addr: no device has a route to 192.0.2.77"},
                  resolve);
  address = {AF_INET, htons(7471), {::inet_addr("127.0.0.2")}, {}};
  REQUIRE(resolve() == 0);
  const Bytes data(57);
  rdma_conn_param parameters{data.data(), 57, 0, 0, 0, 7, 7, 0, 1};
  const auto connect = [&] { return error_of(rdma_connect(id, &parameters)); };
  check_explained(EINVAL, {"rdma_connect: ", "after RDMA_CM_EVENT_ROUTE_RESOLVED"}, connect);
  check_explained(EINVAL, {"rdma_accept: ", "CONNECT_REQUEST"},
                  [&] { return error_of(rdma_accept(id, &parameters)); });
  REQUIRE((rdma_resolve_route(id, 2000) == 0 && next_event() == 0));
  check_explained(EINVAL, {"private_data_len is 57; expected at most 56"}, connect);
}

TEST_CASE("a probe for a limit or a feature gets no line", "[mistakes]") {
  Pair pair;
  const End& end = pair.a;
  const auto check = [](int error, const std::function<int()>& probe) {
    CHECK(complaint_of(error, probe).empty());
  };
  const auto with = [&](auto change) {
    return [&end, change] {
      ibv_qp_init_attr_ex recipe = end.recipe();
      change(recipe);
      return refusal(end.create_qp(recipe));
    };
  };
  check(EINVAL, with([](auto& qp) { qp.cap.max_inline_data = 1024; }));
  check(EINVAL, with([](auto& qp) { qp.cap.max_send_wr = 1 << 20; }));
  check(EINVAL, with([](auto& qp) { qp.cap.max_recv_sge = 100; }));
  check(EOPNOTSUPP, with([](auto& qp) { qp.qp_type = IBV_QPT_RAW_PACKET; }));
  check(EOPNOTSUPP, with([](auto& qp) { qp.qp_type = IBV_QPT_DRIVER; }));
  check(EINVAL, [&] {
    return refusal(Cq{ibv_create_cq(end.context.get(), 1 << 30, nullptr, nullptr, 0)});
  });
  check(EOPNOTSUPP,
        [&] { return refusal(Region{ibv_reg_dmabuf_mr(end.domain.get(), 0, 0, 0, -1, 0)}); });
  check(0, [&] {
    return refusal(Region{ibv_reg_mr(end.domain.get(), nullptr, SIZE_MAX, IBV_ACCESS_ON_DEMAND)});
  });
  check(ENOMEM, [&] {
    int error = 0;
    while (error == 0) error = end.try_post(pair.request(IBV_WR_RDMA_WRITE, 1));
    return error;
  });
}

// It prints what the engine's log must then have.
TEST_CASE("failed requests of each kind", "[failed-requests]") {
  const auto range = [](const char* key, const ibv_sge& sge) {
    return std::string{", "} + key + " " + hex(sge.lkey) + " for " + std::to_string(sge.length) +
           " bytes at " + hex(sge.addr);
  };
  const auto expect = [](const std::string& line) { std::printf("expect: %s\n", line.c_str()); };
  const auto fail_remotely = [&](Pair& pair, const Request& request, const std::string& name) {
    const std::string remote =
        "; " + name + range("rkey", {request.remote, request.ranges[0].length, request.rkey});
    REQUIRE(pair.a.perform(request) == IBV_WC_REM_ACCESS_ERR);
    REQUIRE(pair.b.next_event() == IBV_EVENT_QP_ACCESS_ERR);
    expect("(REM_ACCESS_ERR)" + remote + range("lkey", request.ranges[0]));
    expect("the peer used a bad key or range" + remote);
  };
  for (const auto& [opcode, name] : {std::pair{IBV_WR_RDMA_WRITE, "RDMA_WRITE"},
                                     {IBV_WR_RDMA_READ, "RDMA_READ"},
                                     {IBV_WR_ATOMIC_FETCH_AND_ADD, "ATOMIC_FETCH_AND_ADD"}}) {
    Pair pair;
    Request request = pair.request(opcode, opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 20000);
    request.rkey ^= 1;
    fail_remotely(pair, request, name);

    // The key is good, and the fault shows only when the memory is touched.
    Pair other;
    const Pages pages{1 << 16};
    const Region region = other.b.register_memory(pages.bytes);
    ::mprotect(pages.bytes.data(), pages.bytes.size(), PROT_NONE);
    request = other.request(opcode, request.ranges[0].length);
    request.remote = range_of(*region, 64, 0).addr;
    request.rkey = region->rkey;
    fail_remotely(other, request, name);
  }
  Pair local;
  ibv_sge bad = local.a.range(100, 7);
  bad.lkey ^= 1;
  REQUIRE(local.a.perform({IBV_WR_SEND, {local.a.range(0, 5), bad}}) == IBV_WC_LOC_PROT_ERR);
  expect("(LOC_PROT_ERR); SEND" + range("lkey", bad));
  Pair tight;
  tight.b.receive({tight.b.range(0, 10)});
  REQUIRE(tight.a.perform({IBV_WR_SEND, {tight.a.range(0, 11)}}) == IBV_WC_REM_INV_REQ_ERR);
  REQUIRE(tight.b.received().status == IBV_WC_LOC_LEN_ERR);
  expect("longer than its receive; RECV" + range("lkey", tight.b.range(0, 10)));
}

}  // namespace
}  // namespace verbs_test
