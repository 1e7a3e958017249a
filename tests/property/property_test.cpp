#include "property/seeds.hpp"
#include "property/trial.hpp"

namespace spindrift::property {
namespace {

TEST_CASE("RC agrees with its model under random faults", "[property]") {
  Tally tally;
  std::uint64_t count = 0;
  const auto trial = [&](std::uint64_t seed) {
    ++count;
    run_trial(seed, tally);
  };
  if (!for_seeds(2000, trial)) return;

  // A workload that stopped reaching these would pass without showing anything.
  for (const char* event : {"requests that succeeded",
                            "resets",
                            "destructions",
                            "deregistrations",
                            "unmappings",
                            "departures after a delivery",
                            "peer restarts",
                            "pauses",
                            "partitions",
                            "rx_icrc_errors",
                            "handed_over",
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

TEST_CASE("RC keeps to its model when most copies finish late", "[property]") {
  Tally tally;
  for_seeds(200, [&](std::uint64_t seed) { run_trial(seed, tally, 0.7); });
  CHECK(tally["requests that succeeded"] > 0);
}

TEST_CASE("RC keeps to its model with rings and payloads behind a slow copy engine",
          "[property][card]") {
  Tally tally;
  if (!for_seeds(300, [&](std::uint64_t seed) { run_trial_behind_cards(seed, tally); })) return;
  CHECK(tally["overtakings"] > 100'000);
  for (const char* event : {"requests that succeeded", "resets", "deregistrations", "unmappings",
                            "peer restarts", "handed_over", "allocation_failures"}) {
    INFO(event);
    CHECK(tally[event] >= 15);
  }
}

TEST_CASE("RC keeps to its model when allocations fail", "[property]") {
  Tally tally;
  if (for_seeds(200, [&](std::uint64_t seed) { run_trial_short_of_memory(seed, tally); }))
    CHECK(tally["allocation_failures"] > 200);
}

TEST_CASE("under a key RC keeps to its model, and no key has a nonce twice", "[property]") {
  Tally tally;
  if (!for_seeds(300, [&](std::uint64_t seed) { run_trial_under_key(seed, tally); })) return;
  CHECK(tally["encryptions"] > 100'000);
  CHECK(tally["packet keys"] > 3000);
  for (const char* event :
       {"peer restarts", "partitions", "spray_channel_restarts", "spray_resent", "spray_tombstones",
        "spray_resets_sent", "rx_tag_errors", "rx_replays", "rx_unknown_epoch", "handed_over"}) {
    INFO(event);
    CHECK(tally[event] >= 15);
  }
}

TEST_CASE("under a key RC keeps to its model when allocations fail", "[property]") {
  Tally tally;
  if (for_seeds(100, [&](std::uint64_t seed) { run_trial_under_key(seed, tally, true); }))
    CHECK(tally["allocation_failures"] > 100);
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
