#include "verbs/fixture.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>

namespace verbs_test {
namespace {

std::uint8_t gid_index() {
  const char* index = std::getenv("SPINDRIFT_TEST_GID_INDEX");
  return index != nullptr ? static_cast<std::uint8_t>(std::stoi(index)) : 0;
}

Context open_device(End::Role role) {
  const bool is_peer = role == End::Role::second;
  const char* name = is_peer ? std::getenv("SPINDRIFT_TEST_PEER_DEVICE") : nullptr;
  if (name == nullptr) name = std::getenv("SPINDRIFT_TEST_DEVICE");
  int count = 0;
  const std::unique_ptr<ibv_device*, Destroyer<ibv_free_device_list>> list{
      ibv_get_device_list(&count)};
  ibv_device* chosen = nullptr;
  for (ibv_device* device : std::span{list.get(), static_cast<std::size_t>(count)}) {
    const bool matches = name != nullptr ? std::string{name} == ibv_get_device_name(device)
                                         : is_peer || chosen == nullptr;
    if (matches) chosen = device;
  }
  if (chosen == nullptr) FAIL("no device; run under `spindrift lab`, or set SPINDRIFT_TEST_DEVICE");
  const char* other_engine = is_peer ? std::getenv("SPINDRIFT_TEST_PEER_RUN_DIR") : nullptr;
  if (other_engine == nullptr) return Context{ibv_open_device(chosen)};
  const std::string own_engine = made(std::getenv("SPINDRIFT_RUN_DIR"));
  ::setenv("SPINDRIFT_RUN_DIR", other_engine, 1);
  Context context{ibv_open_device(chosen)};
  ::setenv("SPINDRIFT_RUN_DIR", own_engine.c_str(), 1);
  return context;
}

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{60};
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

Bytes pattern(std::size_t size, std::uint32_t seed) {
  Bytes bytes(size);
  for (std::uint8_t& byte : bytes) {
    seed = seed * 1664525 + 1013904223;
    byte = static_cast<std::uint8_t>(1 + (seed >> 16) % 255);
  }
  return bytes;
}

bool is_blank(std::span<const std::uint8_t> bytes) {
  return std::ranges::all_of(bytes, [](std::uint8_t byte) { return byte == 0; });
}

bool is_readable(int descriptor) {
  pollfd state{descriptor, POLLIN, 0};
  return ::poll(&state, 1, 0) > 0;
}

pid_t fork_dependant() {
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child == 0 && (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent)) ::_exit(1);
  return child;
}

Pages::Pages(std::size_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(start != MAP_FAILED);
  bytes = {static_cast<std::uint8_t*>(start), size};
}

Pages::~Pages() { ::munmap(bytes.data(), bytes.size()); }

ibv_sge range_of(const ibv_mr& region, std::size_t offset, std::size_t length) {
  return {reinterpret_cast<std::uintptr_t>(region.addr) + offset,
          static_cast<std::uint32_t>(length), region.lkey};
}

End::End(Role role, const Options& wanted)
    : options(wanted),
      bytes(options.size),
      context(open_device(role)),
      domain(made(ibv_alloc_pd(made(context.get())))),
      region(register_memory(bytes)),
      channel(made(ibv_create_comp_channel(context.get()))),
      send_cq(made(ibv_create_cq(context.get(), options.completions, nullptr, nullptr, 0))),
      receive_cq(made(ibv_create_cq(context.get(), options.completions, this, channel.get(), 0))) {
  ibv_qp_init_attr_ex attributes = recipe();
  qp.reset(made(ibv_create_qp_ex(context.get(), &attributes)));
  options.capacity = attributes.cap;
}

bool lacks_paging_on_demand() {
  End end{End::Role::first, {.size = 4096}};
  if ((end.device().odp_caps.general_caps & IBV_ODP_SUPPORT) != 0) return false;
  CHECK_FALSE(Region{ibv_reg_mr(end.domain.get(), end.bytes.data(), end.bytes.size(),
                                any_access | IBV_ACCESS_ON_DEMAND)});
  WARN("the device pins its regions, and has no paging on demand");
  return true;
}

bool lacks_timestamps() {
  const End end{End::Role::first, {.size = 4096}};
  if (end.device().completion_timestamp_mask != 0) return false;
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = 1;
  wanted.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  CHECK(refusal(ibv_create_cq_ex(end.context.get(), &wanted)) == EOPNOTSUPP);
  WARN("the device has no timestamps");
  return true;
}

ibv_qp_init_attr_ex End::recipe() const {
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = send_cq.get();
  attributes.recv_cq = receive_cq.get();
  attributes.srq = srq.get();
  attributes.cap = options.capacity;
  attributes.qp_type = options.type;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  attributes.pd = domain.get();
  attributes.send_ops_flags = options.batch_operations;
  if (options.batch_operations != 0) attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  return attributes;
}

ibv_device_attr_ex End::device() const {
  ibv_device_attr_ex attributes{};
  REQUIRE(ibv_query_device_ex(context.get(), nullptr, &attributes) == 0);
  return attributes;
}

ibv_ah_attr End::route_to(const ibv_gid& gid) {
  ibv_ah_attr route{};
  route.is_global = route.port_num = 1;
  route.grh = {gid, 0, gid_index(), 64, 0};
  return route;
}

Ah End::create_ah(const ibv_gid& gid) const {
  ibv_ah_attr route = route_to(gid);
  return Ah{made(ibv_create_ah(domain.get(), &route))};
}

Address End::address() const {
  Address address{{}, qp->qp_num, region->rkey, range(0, 0).addr};
  REQUIRE(ibv_query_gid(context.get(), 1, gid_index(), &address.gid) == 0);
  return address;
}

Region End::register_memory(std::span<std::uint8_t> memory, unsigned access) const {
  return Region{made(ibv_reg_mr(domain.get(), memory.data(), memory.size(), access))};
}

std::pair<ibv_qp_attr, int> End::step(ibv_qp_state to, const Address& peer) const {
  ibv_port_attr port{};
  REQUIRE(ibv_query_port(context.get(), 1, &port) == 0);
  ibv_qp_attr attributes{};
  attributes.qp_state = to;
  attributes.port_num = 1;
  attributes.qp_access_flags = options.access;
  attributes.qkey = qkey;
  attributes.ah_attr = route_to(peer.gid);
  attributes.path_mtu = std::min(options.mtu.value_or(port.active_mtu), port.active_mtu);
  attributes.dest_qp_num = peer.qpn;
  attributes.rq_psn = attributes.sq_psn = options.psn;
  attributes.max_rd_atomic = attributes.max_dest_rd_atomic = options.reads;
  attributes.min_rnr_timer = 10;
  attributes.timeout = options.timeout;
  attributes.retry_cnt = options.retries;
  attributes.rnr_retry = options.rnr_retries;
  const bool is_connected = qp->qp_type != IBV_QPT_UD;
  const bool is_reliable = is_connected && qp->qp_type != IBV_QPT_UC;
  int mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
  if (to == IBV_QPS_RTR) {
    mask = is_connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0;
    if (is_reliable) mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else if (to == IBV_QPS_RTS) {
    mask = IBV_QP_SQ_PSN;
    if (is_reliable)
      mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return {attributes, mask | IBV_QP_STATE};
}

void End::advance(ibv_qp_state to, const Address& peer) const {
  auto [attributes, mask] = step(to, peer);
  REQUIRE(ibv_modify_qp(qp.get(), &attributes, mask) == 0);
}

void End::connect(const Address& peer) const {
  for (const ibv_qp_state to : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) advance(to, peer);
}

int End::move_to(ibv_qp_state to) const {
  ibv_qp_attr attributes{};
  attributes.qp_state = to;
  return ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE);
}

ibv_qp_state End::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr created{};
  REQUIRE(ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &created) == 0);
  return attributes.qp_state;
}

int End::try_post(Request request) const {
  ibv_send_wr work{};
  work.wr_id = request.id;
  work.opcode = request.opcode;
  work.sg_list = request.ranges.data();
  work.num_sge = static_cast<int>(request.ranges.size());
  work.send_flags = request.flags;
  work.imm_data = request.immediate;
  work.qp_type.xrc.remote_srqn = request.srq;
  if (request.ah != nullptr) {
    work.wr.ud = {request.ah, static_cast<std::uint32_t>(request.remote), request.rkey};
  } else if (work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
             work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    work.wr.atomic = {request.remote, request.compare_add, request.swap, request.rkey};
  } else {
    work.wr.rdma = {request.remote, request.rkey};
  }
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp.get(), &work, &refused);
}

int End::try_receive(std::vector<ibv_sge> ranges, std::uint64_t id) const {
  ibv_recv_wr work{id, nullptr, ranges.data(), static_cast<int>(ranges.size())};
  ibv_recv_wr* refused = nullptr;
  return srq ? ibv_post_srq_recv(srq.get(), &work, &refused)
             : ibv_post_recv(qp.get(), &work, &refused);
}

ibv_wc_status End::perform(const Request& request) const {
  post(request);
  return sent().status;
}

ibv_wc End::await(ibv_cq& cq) {
  ibv_wc completion{};
  REQUIRE(eventually([&] { return ibv_poll_cq(&cq, 1, &completion) == 1; }));
  return completion;
}

bool End::is_empty(ibv_cq& cq) {
  ibv_wc completion{};
  return ibv_poll_cq(&cq, 1, &completion) == 0;
}

ibv_cq* End::next_completion_event() const {
  REQUIRE(eventually([&] { return is_readable(channel->fd); }));
  ibv_cq* cq = nullptr;
  void* cookie = nullptr;
  REQUIRE(ibv_get_cq_event(channel.get(), &cq, &cookie) == 0);
  CHECK(cookie == cq->cq_context);
  ibv_ack_cq_events(cq, 1);
  return cq;
}

ibv_event_type End::next_event() const {
  REQUIRE(eventually([&] { return is_readable(context->async_fd); }));
  ibv_async_event event{};
  REQUIRE(ibv_get_async_event(context.get(), &event) == 0);
  ibv_ack_async_event(&event);
  return event.event_type;
}

Pair::Pair(const Options& options) : a(End::Role::first, options), b(End::Role::second, options) {
  std::ranges::copy(pattern(a.bytes.size()), a.bytes.begin());
  a.connect(b.address());
  b.connect(a.address());
}

std::pair<Qp, Qp> Pair::reconnect() {
  std::pair old{std::exchange(a.qp, a.create_qp(a.recipe())),
                std::exchange(b.qp, b.create_qp(b.recipe()))};
  a.connect(b.address());
  b.connect(a.address());
  return old;
}

Request Pair::request(ibv_wr_opcode opcode, std::size_t length, std::size_t offset) const {
  return {opcode, {a.range(offset, length)}, b.range(offset, 0).addr, b.region->rkey};
}

}  // namespace verbs_test
