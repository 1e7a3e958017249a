// One application's regions and windows. Registering only records: nothing is pinned or mapped.
//
// A key's top 24 bits find its entry, and the whole key must match. They are drawn at random, so
// that a stale or mistaken key finds nothing. The low byte is a window's to change at each binding.
//
// The control thread changes the table, and the cores read it without a lock. Only windows change
// on the cores, so their use takes a lock, which the control thread never holds.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

#include "abi/page_map.hpp"
#include "base/random.hpp"
#include "base/rcu.hpp"
#include "transport/memory.hpp"
#include "wire/steering.hpp"

namespace spindrift::memory {

using transport::KeyUser;

struct Region {
  transport::PdId pd{};
  std::uint64_t address = 0;  // in the application
  std::uint64_t iova = 0;     // Requests use this in place of `address`.
  std::uint64_t length = 0;
  unsigned access = 0;
  std::optional<abi::PageMap> pages{};  // A region without one follows its addresses.

  /// Returns the application's address of a part, if that lies inside the region.
  std::optional<std::uint64_t> locate(std::uint64_t start, std::uint64_t size) const;
};

/// Control requests throw std::system_error, having changed nothing.
class Keys {
 public:
  /// `synchronize` waits until no core uses, and no copy refers to, what has been unpublished.
  explicit Keys(std::function<void()> synchronize) : synchronize_(std::move(synchronize)) {}

  /// Returns the key, which is both lkey and rkey.
  std::uint32_t add_region(const Region& region, Random& random);
  const Region& region(std::uint32_t key) const;
  /// These two are refused while a window is bound to the region. They return what it was.
  Region replace_region(std::uint32_t key, const Region& region);
  Region remove_region(std::uint32_t key);
  std::size_t region_count() const { return entries_.size() - window_count_; }

  std::uint32_t add_window(transport::PdId pd, ibv_mw_type type, Random& random);
  /// Any of the keys that the window has had will do.
  transport::PdId remove_window(std::uint32_t key);

  // These three implement transport::Memory's calls. An address's tag is its region's page map, or
  // null.
  transport::MaybeAddress translate(KeyUser user, const transport::Sge& sge, unsigned access) const;
  bool bind(KeyUser user, const transport::WindowBinding& binding);
  bool invalidate(KeyUser user, std::uint32_t key);
  /// Counts the binds of that core, which alone may ask.
  std::uint32_t binds_by(wire::CoreIndex core) const { return binds_[core]; }

 private:
  enum class Kind : std::uint8_t { region, window_1, window_2 };

  /// This stands in a region's count of windows once it is on its way out.
  static constexpr std::uint32_t retired = UINT32_MAX;

  struct Entry {
    Region extent;  // An unbound window's extent allows no access.
    std::uint32_t key = 0;
    Kind kind = Kind::region;
    std::atomic<std::uint32_t> windows = 0;  // So many windows are bound to this region.
    Entry* bound_to = nullptr;               // A window is bound to this region.
    wire::Qpn qp{};                          // This queue pair bound the window.

    transport::MaybeAddress translate(KeyUser user, const transport::Sge& sge,
                                      unsigned access) const;
  };

  Entry* find(std::uint32_t key) const;
  std::uint32_t add(const Region& extent, Kind kind, Random& random);
  Region retire_region(std::uint32_t key, std::unique_ptr<Entry> successor);
  /// Returns false if the region is on its way out.
  static bool add_window_to(Entry& region);
  [[gnu::noinline]] transport::MaybeAddress through_window(const Entry& window, KeyUser user,
                                                           const transport::Sge& sge,
                                                           unsigned access) const;
  static void unbind(Entry& window);

  std::function<void()> synchronize_;
  RcuIndex<Entry> entries_;
  std::size_t window_count_ = 0;
  mutable std::mutex windows_mutex_;
  std::array<std::uint32_t, wire::max_cores> binds_{};
};

}  // namespace spindrift::memory
