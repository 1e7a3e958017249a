#include "ethdev/eal.hpp"

#include <fmt/format.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>

#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "os/error.hpp"

namespace spindrift::ethdev {

Eal::Eal(std::size_t megabytes, const std::filesystem::path& scratch) {
  cpu_set_t allowed;
  os::check(::sched_getaffinity(0, sizeof allowed, &allowed), "sched_getaffinity");
  std::vector<std::string> words{"spindrift",
                                 "--no-pci",
                                 "--no-huge",
                                 "--no-shconf",
                                 "--no-telemetry",
                                 "--iova-mode=va",
                                 "--log-level=*:error",
                                 fmt::format("-m{}", megabytes),
                                 fmt::format("--lcores=0@{}", std::max(::sched_getcpu(), 0))};
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());

  ::setenv("RUNTIME_DIRECTORY", scratch.c_str(), 1);
  rte_openlog_stream(stderr);
  if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) {
    fail("cannot start DPDK");
  }
  // An engine that shares its cores has to be free to move.
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

Eal::~Eal() { rte_eal_cleanup(); }

void fail(const std::string& what) {
  throw std::runtime_error(fmt::format("{}: {}", what, rte_strerror(rte_errno)));
}

}  // namespace spindrift::ethdev
