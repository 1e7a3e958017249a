#pragma once

#include <bit>
#include <deque>
#include <functional>
#include <utility>

#include "base/address_range.hpp"
#include "base/mistake.hpp"
#include "base/non_movable.hpp"
#include "os/log.hpp"

namespace spindrift::agent {

/// Divides a container's I/O addresses among contexts.
///
/// An IOMMU may have as few as 39 bits, which equal shares would cut into windows too small for a
/// large region. So half of them goes to a few large windows, which the first contexts get, and the
/// other half to about a thousand small ones.
class IoWindows : NonMovable {
 public:
  using Unmap = std::function<void(AddressRange)>;

  class Window : NonMovable {
   public:
    explicit Window(IoWindows& owner) : owner_(owner), free_(owner.free_list()) {
      range_ = free_.front();
      free_.pop_front();
    }
    // NOLINTNEXTLINE(bugprone-exception-escape): only a want of memory, which ends the agent anyway
    ~Window() {
      if (clear()) free_.push_back(range_);
    }

    const AddressRange& range() const { return range_; }
    /// Unmaps all that is in it, and returns whether that worked.
    bool clear() const {
      try {
        owner_.unmap_(range_);
        return true;
      } catch (const std::exception& error) {
        os::log(std::string{"a program's memory stays pinned: "} + error.what());
        return false;
      }
    }

   private:
    IoWindows& owner_;
    std::deque<AddressRange>& free_;
    AddressRange range_;
  };

  IoWindows(AddressRange all, Unmap unmap) : unmap_(std::move(unmap)) {
    constexpr std::uint64_t ratio = 32;
    const std::uint64_t large = std::bit_floor(all.size() / ratio);
    const std::uint64_t small = large / ratio;
    if (all.empty() || small < min_size)
      fail_because(EINVAL, "the IOMMU has too few I/O addresses for any program");
    std::uint64_t end = all.end / large * large;
    for (; end - large >= all.start + all.size() / 2 - large / 2; end -= large)
      large_.push_back({end - large, end});
    for (; end - all.start >= small; end -= small) small_.push_back({end - small, end});
  }

 private:
  static constexpr std::uint64_t min_size = 1 << 20;

  std::deque<AddressRange>& free_list() {
    if (large_.empty() && small_.empty()) {
      fail_because(ENOMEM,
                   "the agent has no I/O addresses left for another context; close some, or end "
                   "some programs");
    }
    return large_.empty() ? small_ : large_;
  }

  Unmap unmap_;
  // Each window is aligned to its size, which is a power of two.
  std::deque<AddressRange> large_;
  std::deque<AddressRange> small_;
};

}  // namespace spindrift::agent
