// One application's regions and windows. Registering only records: nothing is pinned or mapped.
//
// A key's top 24 bits find its entry, and the whole key must match. They are drawn at random, so
// that a stale or mistaken key finds nothing. The low byte is a window's to change at each binding.
//
// Several cores read the table, and control requests change it while they stand still. Only windows
// change under way, so only their use takes a lock.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "abi/page_map.hpp"
#include "base/random.hpp"
#include "transport/memory.hpp"

namespace spindrift::memory {

using transport::KeyUser;

struct Region {
  transport::PdId pd{};
  std::uint64_t address = 0;  // in the application
  std::uint64_t iova = 0;     // what requests call that address
  std::uint64_t length = 0;
  unsigned access = 0;
  std::optional<abi::PageMap> pages{};  // none if it follows its addresses

  /// The application's address of a part, if it lies inside.
  std::optional<std::uint64_t> locate(std::uint64_t start, std::uint64_t size) const;
};

/// Control requests throw std::system_error, having changed nothing.
class Keys {
 public:
  /// Returns the key, which is both lkey and rkey.
  std::uint32_t add_region(const Region& region, Random& random);
  const Region& region(std::uint32_t key) const;
  /// These two are refused while a window is bound to the region. They return what it was.
  Region replace_region(std::uint32_t key, const Region& region);
  Region remove_region(std::uint32_t key);
  std::size_t region_count() const { return entries_.size() - window_count_; }

  std::uint32_t add_window(transport::PdId pd, ibv_mw_type type, Random& random);
  /// By any of the keys that it has had.
  transport::PdId remove_window(std::uint32_t key);

  // As transport::Memory's. A region's tag is its page map, or null.
  transport::MaybeAddress translate(KeyUser user, const transport::Sge& sge, unsigned access) const;
  bool bind(KeyUser user, const transport::WindowBinding& binding);
  bool invalidate(KeyUser user, std::uint32_t key);
  /// Changes with each binding.
  std::uint32_t bindings() const { return bindings_.load(std::memory_order_relaxed); }

 private:
  enum class Kind : std::uint8_t { region, window_1, window_2 };

  struct Entry {
    Region extent;  // an unbound window's has no access
    std::uint32_t key = 0;
    Kind kind = Kind::region;
    std::uint32_t windows = 0;  // bound to this region
    Entry* bound_to = nullptr;  // this window's region
    wire::Qpn qp{};             // that bound this window

    transport::MaybeAddress translate(KeyUser user, const transport::Sge& sge,
                                      unsigned access) const;
  };

  std::uint32_t add(Entry entry, Random& random);
  [[gnu::noinline]] transport::MaybeAddress through_window(const Entry& window, KeyUser user,
                                                           const transport::Sge& sge,
                                                           unsigned access) const;
  static void unbind(Entry& window);

  std::unordered_map<std::uint32_t, Entry> entries_;
  std::size_t window_count_ = 0;
  mutable std::mutex windows_mutex_;
  std::atomic<std::uint32_t> bindings_ = 0;
};

}  // namespace spindrift::memory
