// Processes that cannot lean on /proc/self. Each case changes its process for good, so it runs
// alone.
#include <grp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "verbs/fixture.hpp"

namespace verbs_test {
namespace {

bool moves_data(const Pair& pair) {
  return pair.a.perform(pair.request(IBV_WR_RDMA_WRITE, pair.a.bytes.size())) == IBV_WC_SUCCESS &&
         pair.a.bytes == pair.b.bytes;
}

void check_that_all_works() {
  const Pair pair;
  CHECK(moves_data(pair));
  const std::size_t part = 64 << 10;
  const Pages pages{3 * part};
  const auto error_of = [&](unsigned access) {
    return refusal(Region{ibv_reg_mr(pair.b.domain.get(), pages.bytes.data(), 3 * part, access)});
  };
  CHECK(error_of(any_access) == 0);
  REQUIRE(::mprotect(&pages.bytes[part], part, PROT_READ) == 0);
  CHECK(error_of(any_access) == EFAULT);
  CHECK(error_of(IBV_ACCESS_REMOTE_READ) == 0);
  REQUIRE(::mprotect(&pages.bytes[part], part, PROT_NONE) == 0);
  CHECK(error_of(IBV_ACCESS_REMOTE_READ) == EFAULT);
  REQUIRE(::munmap(&pages.bytes[part], part) == 0);
  CHECK(error_of(IBV_ACCESS_REMOTE_READ) == EFAULT);
}

void drop_root() {
  constexpr uid_t nobody = 65534;
  REQUIRE((::setgroups(0, nullptr) == 0 && ::setgid(nobody) == 0 && ::setuid(nobody) == 0));
}

void hide_proc() {
  REQUIRE(::unshare(CLONE_NEWNS) == 0);
  REQUIRE(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
  REQUIRE(::mount("tmpfs", "/proc", "tmpfs", 0, nullptr) == 0);
}

TEST_CASE("dropped-root", "[.unusual]") {
  drop_root();
  check_that_all_works();
  CHECK(::prctl(PR_GET_DUMPABLE) != 1);
}

TEST_CASE("dropped-root-later", "[.unusual]") {
  const Pair earlier;
  drop_root();
  CHECK(moves_data(earlier));
  check_that_all_works();
}

TEST_CASE("not-dumpable", "[.unusual]") {
  REQUIRE(::prctl(PR_SET_DUMPABLE, 0) == 0);
  check_that_all_works();
  CHECK(::prctl(PR_GET_DUMPABLE) == 0);
}

TEST_CASE("no-proc", "[.unusual]") {
  hide_proc();
  check_that_all_works();
}

TEST_CASE("no-proc-and-dropped-root", "[.unusual]") {
  hide_proc();
  drop_root();
  check_that_all_works();
}

/// It ends as its last thread does, with the device still open.
TEST_CASE("first-thread-ended", "[.unusual]") {
  const pid_t child = fork_dependant();
  if (child == 0) {
    std::thread{[first = ::pthread_self()] {
      ::pthread_join(first, nullptr);
      static const Pair* const pair = new Pair;
      if (!moves_data(*pair)) ::_exit(1);
    }}.detach();
    // Unwinding would run the test framework's destructors.
    ::syscall(SYS_exit, 0);
  }
  int status = -1;
  REQUIRE(eventually([&] { return ::waitpid(child, &status, WNOHANG) == child; }));
  CHECK(status == 0);
}

std::uint64_t bytes_read_so_far() {
  std::string label;
  std::uint64_t bytes = 0;
  std::ifstream{"/proc/thread-self/io"} >> label >> bytes;
  REQUIRE(label == "rchar:");
  return bytes;
}

TEST_CASE("many-mappings", "[.unusual]") {
  const End end{End::Role::first, {}};
  const auto page = static_cast<std::size_t>(::getpagesize());
  const Pages pages{20'000 * page};
  for (std::size_t at = 0; at < pages.bytes.size(); at += 2 * page)
    ::munmap(&pages.bytes[at], page);
  const std::uint64_t before = bytes_read_so_far();
  for (int count = 0; count < 100; ++count) end.register_memory(pages.bytes.last(page));
  // One reading of the whole map would be several times as much.
  CHECK(bytes_read_so_far() - before < 100'000);
  check_that_all_works();
}

}  // namespace
}  // namespace verbs_test
