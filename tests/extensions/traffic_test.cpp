// Checked traffic for tests and soaks that do harm from outside. It goes on until standard input
// has a line or ends. If its engine goes meanwhile, it says so, awaits a line, and starts again.
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <set>

#include "extensions/srd_end.hpp"

namespace verbs_test {
namespace {

constexpr std::size_t slots = 64;
constexpr std::size_t slot_size = 9000;

/// Each slot's message has a pattern of its own, and takes a receive.
class Traffic {
 public:
  Traffic(End& from, End& to) : from_(from), to_(to), route_(from.create_ah(peer_.gid)) {}

  /// Returns whether it has lost its engine.
  bool run(bool blocks) {
    for (std::size_t slot = 0; slot < slots; ++slot) post(slot);
    for (std::uint64_t round = 1; !writes_.empty() || !receives_.empty(); ++round) {
      if (blocks && !has_failed_ && !receives_.empty()) await_receive();
      take_completions();
      if (round % 64 == 0 && is_readable(STDIN_FILENO)) is_ending_ = true;
    }
    return has_failed_;
  }

 private:
  void post(std::uint64_t id) {
    const std::size_t offset = id % slots * slot_size;
    std::ranges::copy(pattern(size_of(id), static_cast<std::uint32_t>(id)), &from_.bytes[offset]);
    to_.receive({}, id);
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(from_.qp.get());
    ibv_wr_start(qp);
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write_imm(qp, peer_.rkey, peer_.buffer + offset, 0);
    if (qp->qp_base.qp_type != IBV_QPT_RC) ibv_wr_set_ud_addr(qp, route_.get(), peer_.qpn, qkey);
    ibv_wr_set_sge(qp, from_.region->lkey, from_.range(offset, 0).addr, size_of(id));
    REQUIRE(ibv_wr_complete(qp) == 0);
    writes_.insert(id);
    receives_.insert(id);
  }

  static std::uint32_t size_of(std::uint64_t id) {
    return id % 7 == 0 ? slot_size : 1 + static_cast<std::uint32_t>(id % 200);
  }

  void await_receive() {
    REQUIRE(ibv_req_notify_cq(to_.receive_cq.get(), 0) == 0);
    if (take_receives()) return;
    ibv_cq* queue = nullptr;
    void* owner = nullptr;
    REQUIRE(ibv_get_cq_event(to_.channel.get(), &queue, &owner) == 0);
    REQUIRE(queue == to_.receive_cq.get());
    ibv_ack_cq_events(queue, 1);
  }

  bool take(ibv_cq& queue, std::set<std::uint64_t>& outstanding, ibv_wc& done) {
    if (ibv_poll_cq(&queue, 1, &done) != 1) return false;
    REQUIRE(outstanding.erase(done.wr_id) == 1);
    has_failed_ |= done.status != IBV_WC_SUCCESS;
    REQUIRE((done.status == IBV_WC_SUCCESS || done.status == IBV_WC_WR_FLUSH_ERR));
    return true;
  }

  bool take_receives() {
    const std::size_t before = receives_.size();
    for (ibv_wc done{}; take(*to_.receive_cq, receives_, done);) {
    }
    return receives_.size() < before;
  }

  void take_completions() {
    ibv_wc done{};
    for (std::size_t count = 0; count < slots && take(*from_.send_cq, writes_, done); ++count) {
      if (done.status != IBV_WC_SUCCESS) continue;
      const std::size_t offset = done.wr_id % slots * slot_size;
      REQUIRE(std::memcmp(&from_.bytes[offset], &to_.bytes[offset], size_of(done.wr_id)) == 0);
      if (++succeeded_ == 1000) std::cout << "flowing\n" << std::flush;
      take_receives();
      if (!is_ending_ && !has_failed_) post(done.wr_id + slots);
    }
    take_receives();
  }

  End& from_;
  End& to_;
  Address peer_ = to_.address();
  Ah route_;
  std::set<std::uint64_t> writes_;
  std::set<std::uint64_t> receives_;
  std::uint64_t succeeded_ = 0;
  bool is_ending_ = false;
  bool has_failed_ = false;
};

void wind_up(End& end) {
  CHECK(end.next_event() == IBV_EVENT_DEVICE_FATAL);
  end.receive({}, 7);
  CHECK(end.received().status == IBV_WC_WR_FLUSH_ERR);
  CHECK((End::is_empty(*end.send_cq) && End::is_empty(*end.receive_cq)));
  CHECK(refusal(Domain{ibv_alloc_pd(end.context.get())}) == EIO);
  CHECK(end.move_to(IBV_QPS_ERR) == 0);
  CHECK(ibv_destroy_cq(end.send_cq.get()) == EBUSY);
  CHECK(ibv_destroy_qp(end.qp.release()) == 0);
  CHECK(ibv_destroy_cq(end.send_cq.release()) == 0);
  CHECK(ibv_destroy_cq(end.receive_cq.release()) == 0);
  CHECK(ibv_destroy_comp_channel(end.channel.release()) == 0);
  CHECK(ibv_dereg_mr(end.region.release()) == 0);
  CHECK(ibv_dealloc_pd(end.domain.release()) == 0);
  CHECK(ibv_close_device(end.context.release()) == 0);
}

bool loses_its_engine(End& from, End& to, bool blocks) {
  if (!Traffic{from, to}.run(blocks)) return false;
  wind_up(from);
  wind_up(to);
  return true;
}

bool run_until_loss(bool is_srd, bool blocks) {
  if (is_srd) {
    SrdEnd from{End::Role::first, slots * slot_size};
    SrdEnd to{End::Role::second, slots * slot_size};
    return loses_its_engine(from, to, blocks);
  }
  Pair pair{{.size = slots * slot_size,
             .timeout = 18,
             .batch_operations = IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM}};
  return loses_its_engine(pair.a, pair.b, blocks);
}

void keep_up_traffic(bool is_srd, bool blocks) {
  while (run_until_loss(is_srd, blocks)) {
    std::cout << "lost\n" << std::flush;
    char byte = 0;
    if (::read(STDIN_FILENO, &byte, 1) != 1) return;
  }
}

TEST_CASE("rc-polling", "[.traffic]") { keep_up_traffic(false, false); }
TEST_CASE("rc-blocking", "[.traffic]") { keep_up_traffic(false, true); }
TEST_CASE("srd-polling", "[.traffic]") { keep_up_traffic(true, false); }
TEST_CASE("srd-blocking", "[.traffic]") { keep_up_traffic(true, true); }

}  // namespace
}  // namespace verbs_test
