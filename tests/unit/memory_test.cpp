#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>
#include <utility>

#include "host/process/process_space.hpp"
#include "memory/own_space.hpp"
#include "os/mapping.hpp"
#include "support/catch.hpp"

namespace spindrift::memory {
namespace {

using Kind = Copy::Kind;
using Stop = AddressSpace::Progress::Stop;

std::uint64_t address_of(const os::Mapping& mapping, std::size_t offset = 0) {
  return reinterpret_cast<std::uintptr_t>(mapping.bytes().data()) + offset;
}

host::ProcessFiles memory_of(pid_t process) {
  const os::Descriptor directory{::open(("/proc/" + std::to_string(process)).c_str(), O_PATH)};
  return host::ProcessFiles::given(os::Descriptor{::openat(directory.get(), "mem", O_RDWR)},
                                   os::Descriptor{::openat(directory.get(), "maps", O_RDONLY)});
}

/// A copy of this process that does nothing until it is killed.
class Forked : NonMovable {
 public:
  Forked() : process_(::fork()) {
    while (process_ == 0) ::pause();
  }
  ~Forked() { kill(); }

  pid_t process() const { return process_; }
  void kill() {
    if (process_ <= 0) return;
    ::kill(process_, SIGKILL);
    ::waitpid(std::exchange(process_, -1), nullptr, 0);
  }

 private:
  pid_t process_;
};

TEST_CASE("another process's memory is reached either way, in order, up to a fault", "[memory]") {
  const auto page = static_cast<std::size_t>(::getpagesize());
  const os::Mapping guard = os::Mapping::anonymous(page);
  const os::Mapping data = os::Mapping::anonymous(page);
  Forked child;
  const bool by_pid = GENERATE(true, false);
  const host::ProcessSpace::ByPid target{child.process(), address_of(guard)};
  host::ProcessSpace space{by_pid ? std::optional{target} : std::nullopt,
                           memory_of(child.process())};
  const bool has_the_call =
      ::process_vm_readv(0, nullptr, 0, nullptr, 0, 0) == 0 || errno != ENOSYS;
  CHECK(space.method() == (by_pid && has_the_call ? "process_vm" : "descriptor"));

  // More copies than one system call takes.
  std::vector<std::uint8_t> sent(3000);
  std::vector<Copy> batch;
  for (std::size_t at = 0; at < sent.size(); ++at) {
    sent[at] = static_cast<std::uint8_t>(at * 7);
    batch.emplace_back(address_of(data, 8 + at), &sent[at], 1, Kind::store);
  }
  transport::AtomicOperands add{.swap_or_add = 5};
  transport::AtomicOperands miss{.swap_or_add = 9, .compare = 4};
  transport::AtomicOperands hit{.swap_or_add = 11, .compare = 5};
  std::uint64_t counter = 0;
  std::vector<std::uint8_t> fetched(sent.size());
  std::uint8_t too_late = 1;
  batch.insert(batch.end(), {{address_of(data), &add, 8, Kind::fetch_add},
                             {address_of(data), &miss, 8, Kind::compare_swap},
                             {address_of(data), &hit, 8, Kind::compare_swap},
                             {address_of(data), &counter, 8, Kind::fetch},
                             {address_of(data, 8), fetched.data(), 3000, Kind::fetch},
                             {8, &too_late, 1, Kind::store},
                             {address_of(data, 4000), &too_late, 1, Kind::store_last}});
  const auto progress = space.copy(batch);
  CHECK(progress.finished == batch.size() - 2);
  CHECK(progress.stop == Stop::fault);
  CHECK(fetched == sent);
  CHECK((add.original == 0 && miss.original == 5 && hit.original == 5 && counter == 11));

  const std::array read_back{Copy{address_of(data, 4000), &too_late, 1, Kind::fetch}};
  CHECK(space.copy(read_back).finished == 1);
  CHECK(too_late == 0);
  child.kill();
  CHECK(space.copy(read_back).stop == Stop::gone);
}

TEST_CASE("a process that dies in the middle of a batch is gone, not at fault", "[memory]") {
  const os::Mapping data = os::Mapping::anonymous(4096);
  std::uint8_t byte = 1;
  std::vector<Copy> batch;
  batch.reserve(1000);
  for (std::size_t at = 0; at < 1000; ++at)
    batch.emplace_back(address_of(data, at), &byte, 1, Kind::store);
  for (int round = 0; round < 20; ++round) {
    const Forked child;
    host::ProcessSpace space{{}, memory_of(child.process())};
    ::kill(child.process(), SIGKILL);
    Stop stop = Stop::none;
    while (stop == Stop::none) stop = space.copy(batch).stop;
    CHECK(stop == Stop::gone);
  }
}

TEST_CASE("a pid that no longer has the guard is not written to", "[memory][process_vm]") {
  // To the engine this is what an exec, or a reused pid, looks like.
  os::Mapping guard = os::Mapping::anonymous(1);
  host::ProcessSpace space{host::ProcessSpace::ByPid{::getpid(), address_of(guard)}, {}};
  std::uint8_t target = 0;
  std::uint8_t value = 1;
  const std::array store{Copy{reinterpret_cast<std::uintptr_t>(&target), &value, 1, Kind::store}};
  CHECK(space.copy(store).finished == 1);
  guard = {};
  value = 2;
  CHECK(space.copy(store).stop == Stop::gone);
  CHECK(target == 1);
}

TEST_CASE("a call by pid that fails once is tried again", "[memory][process_vm]") {
  const os::Mapping guard = os::Mapping::anonymous(1);
  host::ProcessSpace space{host::ProcessSpace::ByPid{::getpid(), address_of(guard)},
                           memory_of(::getpid())};
  std::uint8_t target = 0;
  std::uint8_t value = 1;
  const std::array store{Copy{reinterpret_cast<std::uintptr_t>(&target), &value, 1, Kind::store}};
  REQUIRE(::mprotect(guard.bytes().data(), 1, PROT_NONE) == 0);
  CHECK(space.copy(store).finished == 1);
  CHECK(space.method() == "descriptor");
  REQUIRE(::mprotect(guard.bytes().data(), 1, PROT_READ | PROT_WRITE) == 0);
  for (int batch = 0; batch < 1000; ++batch) REQUIRE(space.copy(store).finished == 1);
  CHECK(space.method() == "process_vm");
}

TEST_CASE("an atomic write is never undone by another core's fetch-add", "[memory]") {
  alignas(8) std::atomic<std::uint64_t> word = 0;
  const auto address = reinterpret_cast<std::uintptr_t>(&word);
  host::ProcessSpace space{{}, memory_of(::getpid())};
  std::atomic<std::uint64_t> additions = 0;
  const std::jthread adder{[&](const std::stop_token& stop) {
    transport::AtomicOperands add{.swap_or_add = 1};
    while (!stop.stop_requested())
      additions += space.copy(std::array{Copy{address, &add, 8, Kind::fetch_add}}).finished;
  }};
  for (std::uint64_t round = 1; round <= 300; ++round) {
    // A copy that finds the lock taken is put off, and its core offers it again.
    const std::array write{Copy::store_word(address, round << 32, 8, Kind::atomic_write)};
    while (space.copy(write).finished == 0) {
    }
    for (const std::uint64_t before = additions; additions < before + 2;) std::this_thread::yield();
    REQUIRE(word >> 32 == round);
  }
}

TEST_CASE("a query, a scan and a probe agree on a mapping", "[memory][process_vm]") {
  using Outcome = os::MemoryMap::Outcome;
  const auto page = static_cast<std::size_t>(::getpagesize());
  const int rights = GENERATE(PROT_READ, PROT_READ | PROT_WRITE);
  const int sharing = GENERATE(MAP_PRIVATE, MAP_SHARED);
  const std::size_t pages = GENERATE(1U, 2U, 37U);
  const os::Mapping around = os::Mapping::anonymous((pages + 2) * page);
  const AddressRange range{address_of(around, page), address_of(around, (pages + 1) * page)};
  REQUIRE(::mprotect(around.bytes().data(), page, PROT_NONE) == 0);
  REQUIRE(::mmap(&around.bytes()[page], range.size(), rights, sharing | MAP_ANONYMOUS | MAP_FIXED,
                 -1, 0) != MAP_FAILED);
  REQUIRE(::munmap(&around.bytes()[(pages + 1) * page], page) == 0);
  const host::ProcessFiles files = memory_of(::getpid());
  const auto look_up = [&](std::uint64_t address) {
    return std::array{files.map.find(address), files.map.scan(address),
                      os::probe_own_mapping(address)};
  };
  for (const auto& [outcome, vma] : look_up(range.start + range.size() / 3)) {
    REQUIRE(outcome == Outcome::found);
    CHECK((vma.range.start == range.start && vma.range.end == range.end));
    CHECK((vma.is_readable && !vma.is_of_a_file));
    CHECK(vma.is_writable == (rights != PROT_READ));
    CHECK(vma.is_shared == (sharing == MAP_SHARED));
  }
  for (const auto& found : look_up(range.start - 1)) CHECK_FALSE(found.vma.is_readable);
  for (const auto& found : look_up(range.end)) CHECK(found.outcome == Outcome::unmapped);
}

TEST_CASE("the engine opens only an address space that has the client's arena", "[memory]") {
  const os::Descriptor arena = os::create_shared_memory("arena", 4096);
  const os::Descriptor other = os::create_shared_memory("arena", 4096);
  const os::Mapping mapping = os::Mapping::shared(arena);
  CHECK(host::ProcessFiles::open(::getpid(), arena, address_of(mapping)).memory);
  CHECK_FALSE(host::ProcessFiles::open(::getpid(), other, address_of(mapping)).memory);
}

TEST_CASE("only a process's memory is accepted as a memory descriptor", "[memory]") {
  os::Descriptor file{::open(GENERATE("/dev/zero", "/proc/self/comm"), O_RDWR)};
  REQUIRE(file);
  CHECK_THROWS_AS(host::ProcessFiles::given(os::duplicate(file.get()), {}), std::system_error);
  CHECK_THROWS_AS(host::ProcessFiles::given({}, std::move(file)), std::system_error);
  CHECK_THROWS_AS(host::ProcessSpace({}, {}), std::system_error);
}

TEST_CASE("copies go by pid only to a process of our own user", "[memory]") {
  CHECK(host::is_as_privileged_as_us(::getpid(), ::geteuid(), ::getegid()));
  CHECK_FALSE(host::is_as_privileged_as_us(::getpid(), ::geteuid() + 1, ::getegid()));
  CHECK_FALSE(
      host::is_as_privileged_as_us(0, ::geteuid(), ::getegid()));  // in another pid namespace
}

TEST_CASE("a short direct store is made word by word, in order", "[memory]") {
  const auto page = static_cast<std::size_t>(::getpagesize());
  const std::size_t before = GENERATE(8U, 40U, 104U, 296U, 496U);
  std::vector<std::uint8_t> source(504, 0xab);
  auto* pages = static_cast<std::uint8_t*>(
      ::mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  REQUIRE(::mprotect(pages + page, page, PROT_NONE) == 0);
  const std::span first_part{pages + page - before, before};
  // The first store to the second page ends the child, and shows what had been stored by then.
  const pid_t child = ::fork();
  if (child == 0) {
    std::signal(SIGSEGV, ::_exit);
    copy_directly(Copy::store(reinterpret_cast<std::uintptr_t>(first_part.data()), source));
    ::_exit(0);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  CHECK(WEXITSTATUS(status) == SIGSEGV);
  CHECK(std::ranges::count(first_part, 0xab) == std::ssize(first_part));
  ::munmap(pages, 2 * page);
}

}  // namespace
}  // namespace spindrift::memory
