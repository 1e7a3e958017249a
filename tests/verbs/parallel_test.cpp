// Many queue pairs of one context at once. An engine with several cores spreads them over those.
#include <algorithm>
#include <cstring>
#include <set>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

/// Connections between the same two ends, which share their completion queues.
class Bundle : public Pair {
 public:
  static constexpr std::size_t count = 6;

  explicit Bundle(const Options& options = {}) : Pair(options) {
    // Each end's are made together, so that they are spread even if the ends share a device.
    while (senders_.size() < count) senders_.push_back(a.create_qp(a.recipe()));
    while (receivers_.size() < count) receivers_.push_back(b.create_qp(b.recipe()));
    for (std::size_t index = 0; index < count; ++index) {
      with(index, [&] {
        a.connect(b.address());
        b.connect(a.address());
      });
    }
  }

  /// Makes one connection the ends' own for a while.
  void with(std::size_t index, auto&& action) {
    std::swap(a.qp, senders_[index]);
    std::swap(b.qp, receivers_[index]);
    action();
    std::swap(a.qp, senders_[index]);
    std::swap(b.qp, receivers_[index]);
  }

 private:
  std::vector<Qp> senders_;
  std::vector<Qp> receivers_;
};

TEST_CASE("atomics from many queue pairs on one word do not lose a count", "[parallel]") {
  constexpr std::size_t each = 64;
  constexpr std::size_t rounds = 10;
  Bundle bundle;
  std::set<std::uint64_t> seen;
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t slot = 0; slot < each * Bundle::count; ++slot) {
      Request add = bundle.request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
      add.ranges = {bundle.a.range(8 * slot, 8)};
      add.compare_add = 1;
      add.id = slot;
      bundle.with(slot % Bundle::count, [&] { bundle.a.post(add); });
    }
    for (std::size_t done = 0; done < each * Bundle::count; ++done) {
      const ibv_wc completion = bundle.a.sent();
      REQUIRE(completion.status == IBV_WC_SUCCESS);
      std::uint64_t before = 0;
      std::memcpy(&before, &bundle.a.bytes[8 * completion.wr_id], sizeof before);
      seen.insert(before);
    }
  }
  CHECK(seen.size() == rounds * each * Bundle::count);
  CHECK(*seen.rbegin() == seen.size() - 1);
}

TEST_CASE("many queue pairs share a completion queue, its arming and its resizing", "[parallel]") {
  constexpr std::size_t piece = 10'000;
  Bundle bundle;
  End& b = bundle.b;
  for (int round = 0; round < 20; ++round) {
    std::ranges::fill(b.bytes, 0);
    REQUIRE(ibv_req_notify_cq(b.receive_cq.get(), 0) == 0);
    for (std::size_t index = 0; index < Bundle::count; ++index) {
      bundle.with(index, [&] {
        b.receive({b.range(index * piece, piece)}, index);
        bundle.a.post(bundle.request(IBV_WR_SEND, piece, index * piece));
      });
    }
    for (std::size_t index = 0; index < Bundle::count; ++index)
      REQUIRE(bundle.a.sent().status == IBV_WC_SUCCESS);
    REQUIRE(ibv_resize_cq(b.receive_cq.get(), 64 << round % 2) == 0);
    std::set<std::uint64_t> received;
    for (std::size_t index = 0; index < Bundle::count; ++index) received.insert(b.received().wr_id);
    CHECK(received.size() == Bundle::count);
    CHECK(std::equal(b.bytes.begin(), b.bytes.begin() + Bundle::count * piece,
                     bundle.a.bytes.begin()));

    b.next_completion_event();
    CHECK_FALSE(is_readable(b.channel->fd));
  }
}

TEST_CASE("once a window has been rebound, no other queue pair stores through its old key",
          "[parallel]") {
  // The application may learn of it from the completion, and its peer from a SEND behind the bind.
  const bool goes_by_send = GENERATE(false, true);
  constexpr std::size_t size = 256 << 10;
  for (int round = 0; round < 10; ++round) {
    Bundle bundle{{.size = size}};
    End& b = bundle.b;
    const Region region = b.register_memory(b.bytes, any_access | IBV_ACCESS_MW_BIND);
    const Window window{made(ibv_alloc_mw(b.domain.get(), IBV_MW_TYPE_1))};
    const auto bind = [&](std::size_t length) {
      ibv_mw_bind binding{0,
                          IBV_SEND_SIGNALED,
                          {region.get(), b.range(0, 0).addr, length, IBV_ACCESS_REMOTE_WRITE}};
      bundle.with(0, [&] { REQUIRE(ibv_bind_mw(b.qp.get(), window.get(), &binding) == 0); });
      if (length > 0 || !goes_by_send) {
        REQUIRE(b.sent().status == IBV_WC_SUCCESS);
        return;
      }
      bundle.with(0, [&] { b.post({}); });
      REQUIRE(bundle.a.received().status == IBV_WC_SUCCESS);
    };
    bundle.with(0, [&] { bundle.a.receive({}); });
    bind(size);
    Request write = bundle.request(IBV_WR_RDMA_WRITE, size);
    write.rkey = window->rkey;
    constexpr std::size_t writes = 8 * (Bundle::count - 1);
    for (std::size_t count = 0; count < writes; ++count) {
      bundle.with(1 + count % (Bundle::count - 1), [&] { bundle.a.post(write); });
    }
    REQUIRE(bundle.a.sent().status == IBV_WC_SUCCESS);
    bind(0);
    std::ranges::fill(b.bytes, 0);
    for (std::size_t count = 1; count < writes; ++count) bundle.a.sent();
    CHECK(is_blank(b.bytes));
  }
}

/// Makes, changes and destroys one of each kind of object in that end's context.
void churn(End& end, int round) {
  std::vector<Region> regions;
  while (regions.size() < 20) regions.push_back(end.register_memory(end.bytes));
  const Window window{made(ibv_alloc_mw(end.domain.get(), IBV_MW_TYPE_1))};
  const Channel channel{made(ibv_create_comp_channel(end.context.get()))};
  const Cq cq{made(ibv_create_cq(end.context.get(), 4, nullptr, channel.get(), 0))};
  ibv_srq_init_attr wanted{nullptr, {4, 1, 0}};
  const Srq srq{made(ibv_create_srq(end.domain.get(), &wanted))};
  Qp qp = end.create_qp(end.recipe());
  std::swap(end.qp, qp);
  end.connect(end.address());
  CHECK(end.state() == IBV_QPS_RTS);
  std::swap(end.qp, qp);
  REQUIRE(ibv_resize_cq(end.send_cq.get(), 256 << round % 2) == 0);
  REQUIRE(ibv_resize_cq(end.receive_cq.get(), 256 << round % 2) == 0);
}

TEST_CASE("control calls disturb no traffic of their own context", "[parallel][race]") {
  constexpr std::size_t piece = 32 << 10;
  constexpr std::size_t each = 8;
  Bundle bundle{{.size = piece * each * Bundle::count}};
  End& b = bundle.b;
  for (int round = 0; round < 30; ++round) {
    std::ranges::fill(b.bytes, 0);
    REQUIRE(ibv_req_notify_cq(b.receive_cq.get(), 0) == 0);
    for (std::size_t index = 0; index < each * Bundle::count; ++index) {
      bundle.with(index % Bundle::count, [&] {
        b.receive({b.range(index * piece, piece)});
        bundle.a.post(bundle.request(index % 4 < 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM,
                                     piece, index * piece));
      });
    }
    churn(round % 2 == 0 ? bundle.a : b, round / 2);
    for (std::size_t left = each * Bundle::count; left > 0; --left) {
      REQUIRE(bundle.a.sent().status == IBV_WC_SUCCESS);
      REQUIRE(b.received().status == IBV_WC_SUCCESS);
    }
    CHECK((b.bytes == bundle.a.bytes));
    b.next_completion_event();
    CHECK_FALSE(is_readable(b.channel->fd));
  }
}

}  // namespace
}  // namespace verbs_test
