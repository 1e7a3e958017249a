// One line for each queue pair that fails. Cores write it, so it never waits for the log's reader.
#pragma once

#include <array>
#include <chrono>
#include <mutex>
#include <string_view>

#include "engine/queue_pair_status.hpp"

namespace spindrift::monitor {

class FailureLog {
 public:
  /// rdma_disconnect asks for ERR, which is no news to a user who has the log on a terminal.
  enum class Scope : std::uint8_t { all, unasked };

  explicit FailureLog(Scope scope) : scope_(scope) {}

  void add(std::string_view device, std::string_view holder, const engine::QueuePairStatus& failed);

 private:
  struct Ration {
    std::chrono::steady_clock::time_point used_until{};
    std::uint64_t left_out = 0;

    bool take();
  };

  Scope scope_;
  std::mutex mutex_;
  std::array<Ration, 2> rations_;  // so that those asked for cannot crowd the others out
};

}  // namespace spindrift::monitor
