// Clients that abuse their engine. Run them beside checked traffic, which must not notice.
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

std::vector<std::span<std::uint8_t>> mapped_rings() {
  std::vector<std::span<std::uint8_t>> found;
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (line.find("spindrift-rings") == std::string::npos) continue;
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::istringstream{line} >> std::hex >> start >> dash >> end;
    found.emplace_back(reinterpret_cast<std::uint8_t*>(start), end - start);
  }
  return found;
}

void fill_queue(const Pair& pair, ibv_wr_opcode opcode) {
  while (pair.a.try_post(pair.request(opcode, pair.a.bytes.size())) == 0 &&
         pair.a.state() == IBV_QPS_RTS && End::is_empty(*pair.a.send_cq)) {
  }
}

/// Runs in a child, which may come to any end but must get as far as its misdeed.
void in_a_child(const std::function<void(Pair&)>& misdeed) {
  const pid_t child = fork_dependant();
  if (child == 0) {
    Pair pair{{.size = 1 << 20}};
    fill_queue(pair, IBV_WR_RDMA_WRITE);
    misdeed(pair);
    ::_exit(0);
  }
  int status = -1;
  REQUIRE(::waitpid(child, &status, WUNTRACED) == child);
  const Pair afterwards;
  CHECK(afterwards.a.perform(afterwards.request(IBV_WR_RDMA_WRITE, afterwards.a.bytes.size())) ==
        IBV_WC_SUCCESS);
  CHECK(afterwards.a.bytes == afterwards.b.bytes);
  CHECK((status == 0 || WIFSTOPPED(status)));
  if (!WIFSTOPPED(status)) return;
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("a client scribbles on its rings while the engine reads them", "[.misbehaviour]") {
  in_a_child([](Pair& pair) {
    constexpr std::size_t doorbells = std::size_t{16} * 33'344;
    std::mt19937 random{std::random_device{}()};
    const auto rings = mapped_rings();
    for (int round = 0; round < 2000; ++round) {
      if (pair.a.state() != IBV_QPS_RTS && round % 50 == 0) pair.reconnect();
      pair.b.try_receive({pair.b.range(0, 64)});
      pair.a.try_post(pair.request(static_cast<ibv_wr_opcode>(random() % 5), 64));
      for (int count = 0; count < 200; ++count) {
        const std::span<std::uint8_t> ring = rings[random() % rings.size()];
        const std::size_t at = count == 0 ? random() : doorbells + random() % (160 << 10);
        ring[at % ring.size()] = static_cast<std::uint8_t>(random());
      }
    }
  });
}

TEST_CASE("a client empties its shared memory, and tries to truncate it", "[.misbehaviour]") {
  in_a_child([](Pair& pair) {
    for (const auto& file : std::filesystem::directory_iterator{"/proc/self/map_files"}) {
      if (std::filesystem::read_symlink(file).string().find("spindrift-rings") !=
              std::string::npos &&
          ::truncate(file.path().c_str(), 0) == 0) {
        ::_exit(1);
      }
    }
    for (const auto ring : mapped_rings()) ::madvise(ring.data(), ring.size(), MADV_REMOVE);
    pair.a.move_to(IBV_QPS_ERR);
  });
}

TEST_CASE("a client unmaps memory that is being written", "[.misbehaviour]") {
  in_a_child([](Pair& pair) {
    const Pages pages{1 << 20};
    const Region region = pair.b.register_memory(pages.bytes);
    pair.reconnect();
    const Request write{
        IBV_WR_RDMA_WRITE, {pair.a.range(0, 1 << 20)}, range_of(*region, 0, 0).addr, region->rkey};
    for (int count = 0; count < 100; ++count) pair.a.post(write);
    pair.a.sent();
    ::munmap(pages.bytes.data(), pages.bytes.size());
    pair.a.post(write);
    while (pair.a.sent().status == IBV_WC_SUCCESS) {
    }
  });
}

TEST_CASE("a client never reads its events", "[.misbehaviour]") {
  in_a_child([](Pair& pair) {
    pair.reconnect();
    for (int count = 0; count < 2000; ++count) {
      ibv_req_notify_cq(pair.b.receive_cq.get(), 0);
      pair.b.receive({});
      pair.a.perform(pair.request(IBV_WR_SEND, 0));
      pair.b.received();
    }
  });
}

TEST_CASE("a client floods its socket, and reads no reply", "[.misbehaviour]") {
  in_a_child([](Pair& /*pair*/) {
    const std::array<std::uint16_t, 4> alloc_pd{1, 3};
    for (int descriptor = 3; descriptor < 64; ++descriptor) {
      int type = 0;
      socklen_t size = sizeof type;
      if (::getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0 ||
          type != SOCK_SEQPACKET)
        continue;
      while (::send(descriptor, alloc_pd.data(), sizeof alloc_pd, MSG_NOSIGNAL) > 0) {
      }
    }
  });
}

TEST_CASE("a client stops in mid-transfer", "[.misbehaviour]") {
  in_a_child([](Pair& /*pair*/) { std::raise(SIGSTOP); });
}

TEST_CASE("a client runs another program in mid-transfer", "[.misbehaviour]") {
  in_a_child([](Pair& /*pair*/) { ::execlp("true", "true", nullptr); });
}

}  // namespace
}  // namespace verbs_test
