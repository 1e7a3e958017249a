// A window holds the READs that all queue pairs have outstanding on one channel. They are limited
// together, because the peer has to remember each one until it has sent the data.
#pragma once

#include <cstdint>

#include "base/intrusive_list.hpp"
#include "base/units.hpp"

namespace spindrift::srd {

class Peer;

class ReadWindow {
 public:
  bool is_open() const { return is_open_; }

  /// What one READ awaits has changed. Returns whether that has opened the window again.
  bool change(std::uint32_t before, std::uint32_t after) {
    (after > before ? asked_ : received_) += after > before ? after - before : before - after;
    messages_ = messages_ + (after > 0 ? 1 : 0) - (before > 0 ? 1 : 0);
    // It opens for a batch at a time, since every reader has to be told.
    const bool was_open = is_open_;
    is_open_ = was_open ? bytes() < max_bytes && messages_ < max_messages
                        : bytes() <= max_bytes / 4 * 3 && messages_ <= max_messages / 4 * 3;
    return is_open_ && !was_open;
  }

  // These two count bytes since the beginning. Those that were given up count as received.
  std::uint64_t asked() const { return asked_; }
  std::uint64_t received() const { return received_; }

  Instant latest_data{};
  IntrusiveList<Peer, ReadWindow> readers;  // The peer that has read last comes last.

 private:
  static constexpr std::uint64_t max_bytes = 8 << 20;  // A channel holds this many.
  static constexpr std::uint32_t max_messages = 512;

  std::uint64_t bytes() const { return asked_ - received_; }

  std::uint64_t asked_ = 0;
  std::uint64_t received_ = 0;
  std::uint32_t messages_ = 0;
  bool is_open_ = true;
};

}  // namespace spindrift::srd
