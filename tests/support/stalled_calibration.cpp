// Preloaded into perftest, this takes the CPU away between its first readings of the cycle counter
// and of the clock, as a busy machine may. It does so once: in the first client that is able to
// remove the file named by STALL_ONCE.
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>
#include <utility>

namespace {

bool should_stall = false;

// A client is given its server's address, last.
[[gnu::constructor]] void choose(int count, char** arguments) {
  const char* token = std::getenv("STALL_ONCE");  // NOLINT(concurrency-mt-unsafe)
  should_stall = token != nullptr && std::string_view(arguments[0]) == "ib_write_bw" &&
                 std::string_view(arguments[count - 1]) == "127.0.0.1" && ::unlink(token) == 0;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int gettimeofday(timeval* tv, void* tz) noexcept {
  if (std::exchange(should_stall, false)) ::sleep(1);
  return static_cast<int>(::syscall(SYS_gettimeofday, tv, tz));
}
