#include <sys/mman.h>

#include <cstring>
#include <thread>

#include "abi/doorbell.hpp"
#include "client/connection.hpp"
#include "client/queues.hpp"
#include "engine/work_rings.hpp"
#include "os/mapping.hpp"
#include "support/catch.hpp"

namespace spindrift::queue {
namespace {

TEST_CASE("a ring hands every entry across threads, in order", "[queue]") {
  constexpr abi::RingShape shape{8, 16};
  constexpr std::uint64_t count = 100'000;
  const os::Mapping memory = os::Mapping::anonymous(shape.bytes());
  const std::jthread producer{[&] {
    abi::RingProducer ring{memory.bytes().data(), shape};
    for (std::uint64_t value = 0; value < count; std::this_thread::yield()) {
      for (std::byte* slot = nullptr; value < count && (slot = ring.claim()) != nullptr; ++value) {
        std::memcpy(slot, &value, sizeof value);
      }
      ring.publish();
    }
  }};
  abi::RingConsumer ring{memory.bytes().data(), shape};
  std::uint64_t wrong = 0;
  for (std::uint64_t value = 0; value < count; std::this_thread::yield()) {
    for (const std::byte* slot = nullptr; (slot = ring.take()) != nullptr; ++value) {
      if (std::memcmp(slot, &value, sizeof value) != 0) ++wrong;
      ring.release(1);
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("an impossible index from the other side yields no entry and no slot", "[queue]") {
  constexpr abi::RingShape shape{8, 16};
  const os::Mapping memory = os::Mapping::anonymous(shape.bytes());
  auto& header = *reinterpret_cast<abi::RingHeader*>(memory.bytes().data());
  abi::RingConsumer consumer{memory.bytes().data(), shape};
  header.produced = 2;
  CHECK((consumer.take() != nullptr && consumer.take() != nullptr));
  for (const std::uint32_t claimed : {1U, 9U, ~0U}) {
    header.produced = claimed;
    CHECK(consumer.take() == nullptr);
  }
  abi::RingProducer producer{memory.bytes().data(), shape};
  header.consumed = 1000;
  int slots = 0;
  while (slots < 100 && producer.claim() != nullptr) ++slots;
  CHECK(slots == 8);
}

TEST_CASE("a malformed entry becomes a request that has failed", "[queue]") {
  const abi::CreateQueuePair created{.capacity = {1, 1, 2, 2, 32}};
  const os::Mapping sends =
      os::Mapping::anonymous(abi::send_ring_shape(created.capacity, IBV_QPT_RC).bytes());
  const abi::SendEntry entry =
      GENERATE(abi::SendEntry{.opcode = 200}, abi::SendEntry{.count = 3},
               abi::SendEntry{.flags = IBV_SEND_INLINE, .count = 33},
               abi::SendEntry{.opcode = IBV_WR_ATOMIC_WRITE, .count = 1},
               abi::SendEntry{.opcode = IBV_WR_RDMA_READ, .flags = IBV_SEND_INLINE, .count = 8});
  abi::RingProducer ring{sends.bytes().data(), abi::send_ring_shape(created.capacity, IBV_QPT_RC)};
  std::memcpy(ring.claim(), &entry, sizeof entry);
  ring.publish();

  engine::SendRing engine_end{sends.bytes().data(), created};
  transport::WorkRequestPool pool;
  transport::WorkRequest& request = pool.acquire();
  REQUIRE(engine_end.take(request));
  CHECK(request.status == IBV_WC_LOC_QP_OP_ERR);
  CHECK(request.length == 0);
}

TEST_CASE("the doorbell names each rung queue pair once, and wakes a sleeper once", "[queue]") {
  const auto doorbell = std::make_unique<abi::Doorbell>();
  REQUIRE(doorbell->fall_asleep());
  CHECK(doorbell->ring(4097));
  for (const std::uint32_t handle : {0U, 4097U, limits::max_qp - 1}) {
    CHECK_FALSE(doorbell->ring(handle));
  }
  CHECK_FALSE(doorbell->fall_asleep());
  std::vector<std::uint32_t> rung;
  const auto note = [&](std::uint32_t handle) { rung.push_back(handle); };
  CHECK(doorbell->collect(note));
  CHECK_FALSE(doorbell->collect(note));
  CHECK(rung == std::vector{0U, 4097U, limits::max_qp - 1});
}

TEST_CASE("version 1 of the client protocol keeps its layout", "[queue]") {
  CHECK(sizeof(abi::RingHeader) == 192);
  CHECK(sizeof(abi::Doorbell) == 33'344);
  CHECK(static_cast<int>(abi::Operation::read_statistics) == 17);
  CHECK(static_cast<int>(abi::Operation::read_usage) == 33);
  CHECK(offsetof(abi::Open, guard) == 64);
  CHECK(offsetof(abi::RegisterRegion, length) == 24);
  CHECK(offsetof(abi::CreateCompletionQueue, channel) == 28);
  CHECK(offsetof(abi::CreateQueuePair, capacity) == 60);
  CHECK(offsetof(abi::ModifyQueuePair, attributes) == 8);

  const auto message = abi::encode(abi::RegisterRegion{1, 2, 3, 4, 5}, std::uint64_t{6});
  CHECK(abi::decode<abi::RegisterRegion>(message).length == 5);
  CHECK(abi::decode<abi::RegisterRegion>(std::span{message}.first(24)).length == 0);
}

TEST_CASE("shared memory that its owner could shrink is refused", "[queue]") {
  const os::Descriptor unsealed{::memfd_create("test", 0)};
  REQUIRE(::ftruncate(unsealed.get(), 4096) == 0);
  CHECK_THROWS_AS(os::Mapping::shared(unsealed), std::system_error);
  const os::Descriptor sealed = os::create_shared_memory("test", 4096);
  CHECK(os::Mapping::shared(sealed).bytes().size() == 4096);
  CHECK(::ftruncate(sealed.get(), 0) != 0);
}

TEST_CASE("a send queue tells how many megabytes wait before its latest request", "[queue]") {
  constexpr ibv_qp_cap capacity{8, 0, 1, 0, 0};
  constexpr abi::RingShape shape = abi::send_ring_shape(capacity, IBV_QPT_RC);
  alignas(abi::cache_line) std::array<std::byte, shape.bytes()> memory{};
  client::SendQueue sends{memory.data(), capacity, IBV_QPT_RC};
  abi::RingConsumer engine{memory.data(), shape};
  engine.notice() = IBV_QPS_RTS;
  const auto backlog_after = [&](std::uint32_t length) {
    ibv_sge range{0, length, 0};
    ibv_send_wr request{};
    request.sg_list = &range;
    request.num_sge = 1;
    return sends.post(&request, nullptr).backlog;
  };
  CHECK(backlog_after(1 << 30) == 0);
  CHECK(backlog_after(1 << 20) == 1);
  CHECK(backlog_after(3 << 20) == 6);
  CHECK(backlog_after(8) == 0);
  CHECK(backlog_after(1 << 30) == 255);
  engine.discard();
  CHECK(backlog_after(1 << 20) == 0);
}

}  // namespace
}  // namespace spindrift::queue
