#pragma once

#include <algorithm>
#include <cstddef>

#include "base/non_movable.hpp"
#include "wire/packet.hpp"

namespace spindrift::spray {

/// A budget limits the bytes of buffers that all of a core's channels may hold between them.
struct Budget {
  std::size_t limit = 0;
  std::size_t limit_per_channel = 0;
  std::size_t used = 0;

  static constexpr Budget of_buffers(std::size_t count, std::size_t count_per_channel) {
    return {count * wire::buffer_room, count_per_channel * wire::buffer_room};
  }
  /// Returns how many buffers for single packets the limit comes to.
  constexpr std::size_t buffers() const { return limit / wire::buffer_room; }
};

/// A share is one channel's part of a budget.
class Share : NonMovable {
 public:
  explicit Share(Budget& budget) : budget_(budget) {}
  ~Share() { budget_.used -= held_; }

  std::size_t held() const { return held_; }
  std::size_t room() const {
    return std::min(budget_.limit - std::min(budget_.used, budget_.limit),
                    budget_.limit_per_channel - std::min(held_, budget_.limit_per_channel));
  }
  void take(std::size_t bytes) {
    held_ += bytes;
    budget_.used += bytes;
  }
  void give_back(std::size_t bytes) {
    held_ -= bytes;
    budget_.used -= bytes;
  }

 private:
  Budget& budget_;
  std::size_t held_ = 0;
};

}  // namespace spindrift::spray
