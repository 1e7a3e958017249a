#include <cstdlib>

#include "base/quantity.hpp"
#include "property/trial.hpp"
#include "support/catch.hpp"

namespace spindrift::property {
namespace {

std::optional<std::uint64_t> setting(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return {};
  const auto count = parse_count(text);
  if (!count) FAIL(variable << " must be a whole number");
  return count;
}

TEST_CASE("RC agrees with its model under random faults", "[property]") {
  const auto only = setting("SPINDRIFT_TEST_SEED");
  const std::uint64_t first = only.value_or(1);
  const std::uint64_t count = setting("SPINDRIFT_TEST_SEEDS").value_or(only ? 1 : 2000);
  Tally tally;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    INFO("seed " << seed << "; repeat it with SPINDRIFT_TEST_SEED=" << seed);
    CHECK_NOTHROW(run_trial(seed, tally));
  }
  if (count < 1000) return;

  // A workload that stopped reaching these would pass without showing anything.
  for (const char* event : {"requests that succeeded",
                            "resets",
                            "destructions",
                            "deregistrations",
                            "peer restarts",
                            "pauses",
                            "partitions",
                            "rx_icrc_errors",
                            "out_of_buffer",
                            "duplicate_request",
                            "packet_seq_err",
                            "implied_nak_seq_err",
                            "local_ack_timeout_err",
                            "req_remote_access_errors",
                            "req_transport_retries_exceeded",
                            "spray_channel_restarts",
                            "spray_resets_sent",
                            "spray_resent",
                            "spray_tombstones",
                            "spray_early",
                            "spray_early_dropped",
                            "spray_paths_retired"}) {
    INFO(event);
    CHECK(tally[event] >= count / 20);
  }
}

TEST_CASE("a seed gives the same run twice", "[property]") {
  Tally first;
  Tally second;
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    run_trial(seed, first);
    run_trial(seed, second);
  }
  CHECK(first == second);
  CHECK(first["tx_packets"] > 0);
}

}  // namespace
}  // namespace spindrift::property
