// One line for each queue pair that fails. The cores queue the lines, and the control thread writes
// them without ever waiting for the log's reader.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <string_view>

#include "base/mpsc_queue.hpp"
#include "engine/queue_pair_status.hpp"

namespace spindrift::monitor {

class FailureLog {
 public:
  /// rdma_disconnect asks for ERR, which is no news to a user who has the log on a terminal.
  enum class Scope : std::uint8_t { all, unasked };

  explicit FailureLog(Scope scope) : scope_(scope) {}

  /// Any core may call this. Returns whether flush() now has work.
  bool add(std::string_view device, std::string_view holder, const engine::QueuePairStatus& failed,
           const transport::FailedRequest& request);
  void flush();

 private:
  struct Line {
    std::string device;
    std::string holder;
    engine::QueuePairStatus failed;
    transport::FailedRequest request;
  };

  struct Ration {
    MpscQueue<Line> waiting;
    std::chrono::steady_clock::time_point used_until{};
    std::atomic<std::uint64_t> left_out = 0;

    bool take();
    void write(const Line& line);
  };

  Scope scope_;
  // Failures that were asked for have their own ration, so that they cannot crowd the others out.
  std::array<Ration, 2> rations_;
};

}  // namespace spindrift::monitor
