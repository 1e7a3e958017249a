// What the shim tells the provider about calls that take pages away.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/address_range.hpp"

namespace spindrift::shim {

/// Its calls come from inside allocators, so none allocates, changes errno, or can be cancelled.
class PageWatcher {
 public:
  /// Taken before a call. Once the pages have left, another thread may map and register their
  /// addresses, so what is said of the call concerns only the regions that are older than this.
  using Ticket = std::uint64_t;

  Ticket ticket() const { return registrations_.load(std::memory_order_relaxed); }

  /// These pages may be about to leave. No copy touches them from the return until settle().
  virtual void announce(Ticket ticket, AddressRange range) noexcept = 0;
  virtual void settle(Ticket ticket, AddressRange announced, AddressRange left) noexcept = 0;
  /// Private pages have been dropped, and shared ones are still their file's.
  virtual void on_discarded(Ticket ticket, AddressRange range) noexcept = 0;
  /// These pages are about to lose a right.
  virtual void before_protecting(AddressRange range) noexcept = 0;
  /// The loader has unmapped something, and does not say what.
  virtual void on_unloaded() noexcept = 0;
  /// Of the System V segment that is attached there.
  virtual AddressRange extent_of_segment(std::uint64_t address) noexcept = 0;
  /// A mapping has only one userfaultfd, and the application's comes first. Returns whether any of
  /// the range was given up for it.
  virtual bool make_way_for(int userfaultfd, AddressRange range) noexcept = 0;

 protected:
  ~PageWatcher() = default;

  std::atomic<Ticket> registrations_ = 0;
};

}  // namespace spindrift::shim
