#pragma once

#include <algorithm>
#include <cstdint>

namespace spindrift::abi {

/// The bytes of the messages that some programs have taken part in, without headers or resends.
struct Payload {
  std::uint64_t requested = 0;  // Their own requests have succeeded with these.
  std::uint64_t served_near = 0;
  std::uint64_t served_far = 0;  // The requesters of these are known to be on another engine.

  Payload& operator+=(const Payload& other) {
    requested += other.requested;
    served_near += other.served_near;
    served_far += other.served_far;
    return *this;
  }

  /// The programs may be at both ends of a message, which must not count twice.
  std::uint64_t total() const { return std::max(requested, served_near) + served_far; }
};

}  // namespace spindrift::abi
