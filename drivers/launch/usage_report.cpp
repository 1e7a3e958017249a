#include "launch/usage_report.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>

namespace spindrift::launch {

void report_disuse(abi::ReadUsage::Reply usage) {
  using Usage = abi::ReadUsage::Reply;
  if (usage == Usage::nothing) {
    fmt::print(stderr, "spindrift: the command did not use a device: it opened none\n");
  } else if (usage == Usage::prepared) {
    fmt::print(stderr,
               "spindrift: the command did not use a device: it set one up, but moved no data\n");
  }
}

int require_traffic(int status, std::uint64_t carried, std::uint64_t required) {
  if (status != 0 || carried >= required) return status;
  fmt::print(stderr,
             "spindrift: --require-traffic: the command's devices carried {} bytes of payload; "
             "expected at least {}\n",
             carried, required);
  return W_EXITCODE(EXIT_FAILURE, 0);
}

}  // namespace spindrift::launch
