// Follows the pages of this process's regions, and marks those that leave in the regions' page
// maps. It hears of them twice: from the shim, before the call, and from the kernel, which misses
// less but speaks later.
//
// Its lock is taken inside allocators, so nothing is allocated or freed under it.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "abi/page_map.hpp"
#include "base/intrusive_list.hpp"
#include "provider/shim/page_watcher.hpp"
#include "provider/verbs/userfault.hpp"

namespace spindrift::verbs {

class PageWatch final : shim::PageWatcher, Userfault::Listener {
 public:
  class Region;

  /// A context that has registered memory. The kernel is listened to while there is one.
  class Subscriber : public ListHook<> {
   public:
    /// The engine can be in the gate for as long as its socket is open.
    Subscriber(abi::CopyGate& gate, int engine);
    /// Ends the watch on the regions that the application has left behind.
    ~Subscriber();

   private:
    friend class PageWatch;
    friend class Region;

    /// Returns once the copies that had begun are over, and leaves the gate closed.
    void close_gate() const;

    PageWatch& watch_;
    abi::CopyGate& gate_;
    int engine_;
    IntrusiveList<Region> regions_;
    bool is_affected_ = false;  // by the change in hand
  };

  class Region : public ListHook<> {
   public:
    /// Throws EFAULT unless the process may use the memory so.
    Region(Subscriber& subscriber, abi::PageMap pages, bool for_writing);
    ~Region();

   private:
    friend class PageWatch;
    using Index = std::multimap<std::uint64_t, Region*>;

    Subscriber& subscriber_;
    abi::PageMap pages_;
    Ticket serial_ = 0;
    bool has_private_pages_ = false;
    bool is_watched_by_kernel_ = true;
    Index::iterator place_;
  };

  /// For the shim.
  static inline std::atomic<shim::PageWatcher*> active;

  /// In the child of a fork, which has none of its parent's regions.
  static void forsake();

 private:
  class Change;
  class Unnoticed;

  static PageWatch& of_this_process();

  void announce(Ticket ticket, AddressRange range) noexcept override;
  void settle(Ticket ticket, AddressRange announced, AddressRange left) noexcept override;
  void on_discarded(Ticket ticket, AddressRange range) noexcept override;
  void before_protecting(AddressRange range) noexcept override;
  void on_unloaded() noexcept override;
  AddressRange extent_of_segment(std::uint64_t address) noexcept override;
  bool make_way_for(int userfaultfd, AddressRange range) noexcept override;
  void on_events(const Userfault& source) noexcept override;

  Region::Index& index_for(const Region& region);
  void remove(Region& region);

  static inline std::atomic<PageWatch*> instance;

  pid_t process_ = ::getpid();
  std::mutex lifetime_mutex_;  // of the subscribers and the userfaultfd; before the other
  std::mutex mutex_;
  std::unique_ptr<Userfault> userfault_;
  std::atomic<int> own_userfaultfd_ = -1;
  IntrusiveList<Subscriber> subscribers_;
  /// By start, among those whose sizes have as many bits. That bounds how far back one can begin.
  std::array<Region::Index, 64> regions_;
};

}  // namespace spindrift::verbs
