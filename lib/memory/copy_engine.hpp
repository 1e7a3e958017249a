// A card reaches its host's memory only through one of these, which is shaped like rte_dmadev.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/non_movable.hpp"

namespace spindrift::memory {

struct Transfer {
  enum class Direction : std::uint8_t { fetch, store };
  static constexpr std::uint32_t max_length = 64 << 10;
  /// A store of up to this size lands in ascending order, and each aligned word in one piece.
  static constexpr std::uint32_t max_in_order = 512;

  std::uint64_t address = 0;  // It is an I/O address, and only the host's word vouches for it.
  void* local = nullptr;
  std::uint32_t length = 0;  // It is never 0.
  Direction direction = Direction::fetch;
  /// It begins only when all earlier transfers have ended. Otherwise any order will do.
  bool is_fenced = false;
};

/// One core makes all the calls. None of them throws or allocates, and only abort() waits.
class CopyEngine : public Interface {
 public:
  enum class Verdict : std::uint8_t {
    accepted,
    /// Nothing has begun. It is worth offering again when a transfer has ended, or when the engine
    /// has called its waker.
    later,
    /// Nothing has begun, since the host has not mapped the whole range with that right.
    refused,
  };
  struct Ended {
    std::size_t count = 0;
    bool has_failed = false;  // The hardware has failed in one of them, or it has been aborted.
  };

  /// `local` must stay valid until poll() has counted the transfer.
  virtual Verdict submit(const Transfer& transfer) = 0;
  /// Starts what has been submitted. Counts the transfers that have ended since the last call, up
  /// to the first that has not.
  virtual Ended poll() = 0;
  /// Returns when no transfer is under way. The next poll() counts all that were.
  virtual void abort() = 0;
};

}  // namespace spindrift::memory
