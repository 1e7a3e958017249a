#pragma once

#include <atomic>
#include <exception>
#include <optional>

#include "base/function_ref.hpp"
#include "base/non_movable.hpp"
#include "base/units.hpp"

namespace spindrift::runtime {

/// Takes one message at a time from the control thread to a core. Only the sender ever waits.
class Mailbox : NonMovable {
 public:
  struct Counters {
    std::uint64_t messages = 0;
    // This is the longest that one message has kept the core from polling.
    Duration max_cpu_time{};
  };

  // These are for the sender.

  /// The message must live until await() returns.
  void put(FunctionRef message);
  /// Throws what the message has thrown.
  void await();
  const Counters& counters() const { return counters_; }

  // These are for the core.

  bool has_mail() const { return state_ >= posted; }
  void serve();

 private:
  enum State : std::uint32_t { empty, posted, posted_by_sleeper };

  alignas(64) std::atomic<std::uint32_t> state_ = empty;
  std::optional<FunctionRef> message_;
  std::exception_ptr failure_;
  Counters counters_;
};

}  // namespace spindrift::runtime
