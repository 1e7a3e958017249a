#include <algorithm>
#include <atomic>
#include <cstring>
#include <ranges>
#include <thread>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

std::uint64_t word_at(std::span<const std::uint8_t> bytes, std::size_t offset = 0) {
  std::uint64_t word = 0;
  std::memcpy(&word, &bytes[offset], sizeof word);
  return word;
}

TEST_CASE("each operation moves exactly its bytes, at every MTU and around it", "[transfer]") {
  const auto mtu = GENERATE(IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096);
  Pair pair{{.mtu = mtu, .psn = 0xffffe0}};
  const std::size_t packet = 128U << mtu;
  for (const auto opcode : {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                            IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ}) {
    const bool reads = opcode == IBV_WR_RDMA_READ;
    const bool has_immediate =
        opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    const bool is_received = has_immediate || opcode == IBV_WR_SEND;
    Bytes& from = reads ? pair.b.bytes : pair.a.bytes;
    Bytes& to = reads ? pair.a.bytes : pair.b.bytes;
    for (const std::size_t size : {0UL, 1UL, 3UL, packet - 1, packet, packet + 1, 7 * packet + 2}) {
      CAPTURE(mtu, opcode, size);
      std::ranges::copy(pattern(from.size(), static_cast<std::uint32_t>(size)), from.begin());
      std::ranges::fill(to, 0);
      if (is_received) pair.b.receive({pair.b.range(5, 60'000)}, 77);
      Request request = pair.request(opcode, size, 5);
      request.immediate = 0x11223344;
      REQUIRE(pair.a.perform(request) == IBV_WC_SUCCESS);
      if (is_received) {
        const ibv_wc got = pair.b.received();
        CHECK((got.status == IBV_WC_SUCCESS && got.wr_id == 77 && got.byte_len == size));
        CHECK(got.qp_num == pair.b.qp->qp_num);
        CHECK(got.opcode ==
              (opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
        CHECK(((got.wc_flags & IBV_WC_WITH_IMM) != 0 && got.imm_data == 0x11223344) ==
              has_immediate);
      }
      CHECK(std::memcmp(&to[5], &from[5], size) == 0);
      CHECK((is_blank(std::span{to}.first(5)) && is_blank(std::span{to}.subspan(5 + size))));
    }
  }
}

TEST_CASE("a message of 2 GiB crosses whole", "[transfer][large]") {
  constexpr std::size_t size = std::size_t{1} << 31;
  constexpr std::size_t stride = 65'537;
  // At the least MTU it takes half of all PSNs, the most that can be told apart.
  const auto [opcode, mtu] =
      GENERATE(std::pair{IBV_WR_SEND, IBV_MTU_4096}, std::pair{IBV_WR_RDMA_WRITE, IBV_MTU_4096},
               std::pair{IBV_WR_RDMA_READ, IBV_MTU_256});
  const Pair pair{{.mtu = mtu}};
  const Pages from{size};
  const Pages to{size};
  for (std::size_t at = size - 1; at < size; at -= stride) {
    from.bytes[at] = static_cast<std::uint8_t>(1 + at % 251);
  }
  const bool reads = opcode == IBV_WR_RDMA_READ;
  const Region local = pair.a.register_memory(reads ? to.bytes : from.bytes);
  const Region remote = pair.b.register_memory(reads ? from.bytes : to.bytes);
  pair.b.receive({range_of(*remote, 0, size)});
  CHECK(pair.a.perform(
            {opcode, {range_of(*local, 0, size)}, range_of(*remote, 0, 0).addr, remote->rkey}) ==
        IBV_WC_SUCCESS);
  if (opcode == IBV_WR_SEND) CHECK(pair.b.received().byte_len == size);
  CHECK(std::memcmp(from.bytes.data(), to.bytes.data(), size) == 0);
}

TEST_CASE("lists gather and scatter across packet boundaries", "[transfer]") {
  const Pair pair{{.mtu = IBV_MTU_256}};
  const End& a = pair.a;
  const End& b = pair.b;
  b.receive({b.range(5000, 1), b.range(0, 0), b.range(3000, 700), b.range(100, 1000)});
  REQUIRE(a.perform({IBV_WR_SEND, {a.range(900, 300), a.range(0, 255), a.range(9000, 446)}}) ==
          IBV_WC_SUCCESS);
  CHECK(b.received().byte_len == 1001);
  const auto joined = [](const Bytes& bytes, std::initializer_list<std::pair<int, int>> parts) {
    Bytes all;
    for (const auto& [at, size] : parts) all.insert(all.end(), &bytes[at], &bytes[at + size]);
    return all;
  };
  CHECK(joined(b.bytes, {{5000, 1}, {3000, 700}, {100, 300}}) ==
        joined(a.bytes, {{900, 300}, {0, 255}, {9000, 446}}));

  Request read = pair.request(IBV_WR_RDMA_READ, 0, 3000);
  read.ranges = {a.range(20'000, 257), a.range(10'000, 443)};
  REQUIRE(a.perform(read) == IBV_WC_SUCCESS);
  CHECK(joined(a.bytes, {{20'000, 257}, {10'000, 443}}) == joined(b.bytes, {{3000, 700}}));
}

TEST_CASE("inline data needs no key, and its buffer is free on return", "[transfer]") {
  const Pair pair;
  Bytes message = pattern(128);
  pair.a.post({.ranges = {{reinterpret_cast<std::uintptr_t>(message.data()), 128, 0}},
               .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE});
  std::ranges::fill(message, 0);
  pair.b.receive({pair.b.range(0, 128)});  // only now, so that it has to be sent again
  CHECK(pair.b.received().byte_len == 128);
  CHECK(std::memcmp(pair.b.bytes.data(), pattern(128).data(), 128) == 0);
  CHECK(pair.a.sent().status == IBV_WC_SUCCESS);
}

TEST_CASE("atomics return the old value, and each takes effect once", "[transfer]") {
  const Pair pair;
  constexpr std::uint64_t count = 100;
  for (std::uint64_t index = 0; index < count; ++index) {
    Request add = pair.request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    add.ranges = {pair.a.range(8 * index, 8)};
    add.compare_add = 3;
    pair.a.post(add);
  }
  for (std::uint64_t index = 0; index < count; ++index) {
    const ibv_wc done = pair.a.sent();
    CHECK((done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_FETCH_ADD));
    CHECK(word_at(pair.a.bytes, 8 * index) == 3 * index);
  }
  Request swap = pair.request(IBV_WR_ATOMIC_CMP_AND_SWP, 8);
  swap.swap = 0x0102030405060708;
  for (const bool matches : {false, true}) {
    swap.compare_add = matches ? 3 * count : 1;
    REQUIRE(pair.a.perform(swap) == IBV_WC_SUCCESS);
    CHECK(word_at(pair.a.bytes) == 3 * count);
    CHECK(word_at(pair.b.bytes) == (matches ? swap.swap : 3 * count));
  }
}

TEST_CASE("a READ sees the WRITE before it, and a fence waits for the READ", "[transfer]") {
  constexpr std::size_t size = 20'000;
  const Pair pair;
  Request write = pair.request(IBV_WR_RDMA_WRITE, size);
  Request read = pair.request(IBV_WR_RDMA_READ, size);
  Request send_back = pair.request(IBV_WR_RDMA_WRITE, size, size);
  write.flags = read.flags = 0;
  read.ranges = send_back.ranges;
  send_back.flags |= IBV_SEND_FENCE;
  send_back.id = 3;
  for (const Request& request : {write, read, send_back}) pair.a.post(request);

  const ibv_wc done = pair.a.sent();
  CHECK((done.status == IBV_WC_SUCCESS && done.wr_id == 3));  // the others were unsignalled
  CHECK(End::is_empty(*pair.a.send_cq));
  CHECK(std::memcmp(&pair.b.bytes[size], pair.a.bytes.data(), size) == 0);
}

TEST_CASE("messages arrive in order, once each, both ways at once", "[transfer]") {
  const Pair pair;
  constexpr std::uint32_t depth = 64;
  for (std::uint32_t first = 0; first < 2000; first += depth) {
    for (std::uint32_t number = first; number < first + depth; ++number) {
      for (const End* end : {&pair.a, &pair.b}) {
        end->receive({end->range(32768, 32768)}, number);
        end->post({.opcode = IBV_WR_SEND_WITH_IMM,
                   .ranges = {end->range(0, number * 37 % 9000)},
                   .id = number,
                   .immediate = number});
      }
    }
    for (std::uint32_t number = first; number < first + depth; ++number) {
      for (const End* end : {&pair.a, &pair.b}) {
        const ibv_wc got = end->received();
        const ibv_wc done = end->sent();
        REQUIRE((got.status == IBV_WC_SUCCESS && got.wr_id == number && got.imm_data == number &&
                 got.byte_len == number * 37 % 9000));
        REQUIRE((done.status == IBV_WC_SUCCESS && done.wr_id == number));
      }
    }
  }
}

TEST_CASE("a target that only watches a WRITE's last byte sees all the rest", "[transfer]") {
  Pair pair{{.size = 50'001}};
  const std::atomic_ref<std::uint8_t> last{pair.b.bytes.back()};
  for (std::uint8_t round = 1; round < 200; ++round) {
    std::ranges::fill(pair.a.bytes, round);
    pair.a.post(pair.request(IBV_WR_RDMA_WRITE, pair.a.bytes.size()));
    REQUIRE(eventually([&] { return last.load(std::memory_order_acquire) == round; }));
    REQUIRE(std::ranges::all_of(std::views::reverse(pair.b.bytes),
                                [round](std::uint8_t byte) { return byte == round; }));
    REQUIRE(pair.a.sent().status == IBV_WC_SUCCESS);
  }
}

TEST_CASE("threads may post to one queue pair at once", "[transfer]") {
  const Pair pair{{.completions = 4096}};
  constexpr int threads = 4;
  constexpr int each = 500;
  Request add = pair.request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
  add.compare_add = 1;
  const auto post_all = [&] {
    for (int index = 0; index < each; ++index) {
      if (!eventually([&] { return pair.a.try_post(add) == 0; })) return;
    }
  };
  std::vector<std::jthread> posters(threads);
  for (std::jthread& poster : posters) poster = std::jthread{post_all};
  for (int index = 0; index < threads * each; ++index)
    CHECK(pair.a.sent().status == IBV_WC_SUCCESS);
  CHECK(word_at(pair.b.bytes) == std::uint64_t{threads} * each);
}

}  // namespace
}  // namespace verbs_test
