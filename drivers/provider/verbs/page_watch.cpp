#include "provider/verbs/page_watch.hpp"

#include <sched.h>
#include <sys/mman.h>

#include <bit>
#include <cerrno>

#include "base/refusal.hpp"
#include "os/socket.hpp"
#include "provider/verbs/own_mappings.hpp"

namespace spindrift::verbs {

constexpr shim::PageWatcher::Ticket any_region = ~std::uint64_t{0};

/// The calls that the shim stands in are no cancellation points, and have their own errno.
class PageWatch::Unnoticed : NonMovable {
 public:
  Unnoticed() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation_); }
  ~Unnoticed() {
    ::pthread_setcancelstate(cancellation_, nullptr);
    errno = error_;
  }

 private:
  int error_ = errno;
  int cancellation_ = 0;
};

/// Holds the lock. When it ends, no copy goes on that began before its marks were made.
class PageWatch::Change : NonMovable {
 public:
  /// A child that was cloned without fork's handlers shares its parent's page maps, and must leave
  /// them alone.
  explicit Change(PageWatch& watch) : watch_(watch) {
    if (::getpid() == watch.process_) lock_ = std::unique_lock{watch.mutex_};
  }

  ~Change() {
    if (!has_affected_any_) return;
    watch_.subscribers_.for_each([](Subscriber& each) {
      if (!std::exchange(each.is_affected_, false)) return;
      each.close_gate();
      each.gate_.open();
    });
  }

  explicit operator bool() const { return lock_.owns_lock(); }

  void for_regions(Ticket ticket, AddressRange range, auto&& visit) const {
    for (std::size_t bits = 0; lock_ && !range.empty() && bits < watch_.regions_.size(); ++bits) {
      const Region::Index& index = watch_.regions_[bits];
      if (index.empty()) continue;
      const std::uint64_t largest = (std::uint64_t{2} << bits) - 1;
      for (auto at = index.lower_bound(range.start - std::min(range.start, largest));
           at != index.end() && at->first < range.end; ++at) {
        Region& region = *at->second;
        if (region.serial_ <= ticket && region.pages_.region().end > range.start) visit(region);
      }
    }
  }

  void set_leaving(const Region& region, AddressRange range) {
    region.pages_.set_leaving(range, true);
    affect(region).note_marked_pages();
  }

  void set_gone(const Region& region, AddressRange range) {
    region.pages_.set_gone(range);
    affect(region).note_marked_pages();
  }

  void remove(Ticket ticket, const Userfault::Event& event) {
    for_regions(ticket, event.range, [&](const Region& region) {
      if (event.is_unmapped || region.has_private_pages_) set_gone(region, event.range);
    });
  }

  void expect_faults(const Region& region) { affect(region).expect_faults(); }

 private:
  abi::CopyGate& affect(const Region& region) {
    has_affected_any_ = region.subscriber_.is_affected_ = true;
    return region.subscriber_.gate_;
  }

  Unnoticed unnoticed_;
  PageWatch& watch_;
  std::unique_lock<std::mutex> lock_;
  bool has_affected_any_ = false;
};

// ---- Contexts and regions

PageWatch& PageWatch::of_this_process() {
  PageWatch* present = instance;
  if (present != nullptr) return *present;
  // Never destroyed, since any thread may be in one of the shim's calls.
  auto made = std::make_unique<PageWatch>();
  return instance.compare_exchange_strong(present, made.get()) ? *made.release() : *present;
}

void PageWatch::forsake() {
  active = nullptr;
  const PageWatch* inherited = instance.exchange(nullptr);
  if (inherited != nullptr && inherited->userfault_) inherited->userfault_->forsake();
}

PageWatch::Subscriber::Subscriber(abi::CopyGate& gate, int engine)
    : watch_(of_this_process()), gate_(gate), engine_(engine) {
  const std::lock_guard lifetime{watch_.lifetime_mutex_};
  auto started = watch_.userfault_
                     ? nullptr
                     : std::make_unique<Userfault>(static_cast<Userfault::Listener&>(watch_));
  const std::lock_guard lock{watch_.mutex_};
  if (started) watch_.userfault_ = std::move(started);
  watch_.own_userfaultfd_ = watch_.userfault_->descriptor();
  watch_.subscribers_.push_back(*this);
  active = &watch_;
}

PageWatch::Subscriber::~Subscriber() {
  if (::getpid() != watch_.process_) return;
  while (Region* region = regions_.front()) watch_.remove(*region);
  const std::lock_guard lifetime{watch_.lifetime_mutex_};
  std::unique_ptr<Userfault> stopped;  // after the lock has gone, which its thread may need
  const std::lock_guard lock{watch_.mutex_};
  IntrusiveList<Subscriber>::remove(*this);
  if (!watch_.subscribers_.empty()) return;
  active = nullptr;
  watch_.own_userfaultfd_ = -1;
  stopped = std::move(watch_.userfault_);
}

void PageWatch::Subscriber::close_gate() const {
  constexpr int yields_before_napping = 100;
  gate_.close();
  for (int round = 0; gate_.is_copying(); ++round) {
    if (round < yields_before_napping) {
      ::sched_yield();
    } else if (os::has_hung_up(engine_, std::chrono::milliseconds{1})) {
      return;
    }
  }
}

PageWatch::Region::Region(Subscriber& subscriber, abi::PageMap pages, bool for_writing)
    : subscriber_(subscriber), pages_(pages) {
  PageWatch& watch = subscriber.watch_;
  bool is_of_a_file = false;
  const auto follow = [&](const os::Vma& mapping) {
    has_private_pages_ |= !mapping.is_shared;
    is_of_a_file |= mapping.is_of_a_file;
    is_watched_by_kernel_ &= watch.userfault_->watch(mapping.range);
  };
  if (!OwnMappings{}.for_each(pages.region(), for_writing, follow))
    fail_as_unusable(pages.region(), for_writing);
  if (is_of_a_file || !is_watched_by_kernel_) subscriber.gate_.expect_faults();
  // Another thread's munmap may have freed these addresses, and its event is not about this region.
  watch.userfault_->await_events();
  Index::node_type node = [&] {
    Index scratch;
    return scratch.extract(scratch.emplace(pages.region().start, this));
  }();
  const std::lock_guard lock{watch.mutex_};
  serial_ = ++watch.registrations_;
  place_ = watch.index_for(*this).insert(std::move(node));
  subscriber.regions_.push_back(*this);
}

PageWatch::Region::~Region() { subscriber_.watch_.remove(*this); }

PageWatch::Region::Index& PageWatch::index_for(const Region& region) {
  return regions_[std::bit_width(region.pages_.region().size()) - 1];
}

void PageWatch::remove(Region& region) {
  Region::Index::node_type node;  // freed after the lock has gone
  const std::lock_guard lock{mutex_};
  node = index_for(region).extract(region.place_);
  IntrusiveList<Region>::remove(region);
}

// ---- What the shim and the kernel say

void PageWatch::announce(Ticket ticket, AddressRange range) noexcept {
  Change change{*this};
  change.for_regions(ticket, range,
                     [&](const Region& region) { change.set_leaving(region, range); });
}

void PageWatch::settle(Ticket ticket, AddressRange announced, AddressRange left) noexcept {
  Change change{*this};
  change.remove(ticket, {left, true});
  change.for_regions(ticket, announced,
                     [&](const Region& region) { region.pages_.set_leaving(announced, false); });
}

void PageWatch::on_discarded(Ticket ticket, AddressRange range) noexcept {
  Change{*this}.remove(ticket, {range, false});
}

void PageWatch::before_protecting(AddressRange range) noexcept {
  Change change{*this};
  change.for_regions(any_region, range,
                     [&](const Region& region) { change.expect_faults(region); });
}

void PageWatch::on_unloaded() noexcept {
  Change change{*this};
  change.for_regions(any_region, {0, ~std::uint64_t{0}}, [&](const Region& region) {
    if (region.is_watched_by_kernel_ || region.pages_.is_marked()) return;
    const AddressRange range = region.pages_.region();
    const std::uint64_t start = range.start & -static_cast<std::uint64_t>(::getpagesize());
    if (::msync(reinterpret_cast<void*>(start), range.end - start, MS_ASYNC) != 0 &&
        errno == ENOMEM)
      change.set_gone(region, range);
  });
}

AddressRange PageWatch::extent_of_segment(std::uint64_t address) noexcept {
  const Unnoticed unnoticed;
  const OwnMappings mappings;
  AddressRange extent{address, address};
  // Protections and advice may have split it.
  for (os::FileId segment{};;) {
    const auto [outcome, vma] = mappings.find(extent.end);
    if (outcome != os::MemoryMap::Outcome::found || !vma.is_shared ||
        (!extent.empty() && (vma.file != segment || segment == os::FileId{}))) {
      return extent;
    }
    segment = vma.file;
    extent.end = vma.range.end;
  }
}

bool PageWatch::make_way_for(int userfaultfd, AddressRange range) noexcept {
  if (userfaultfd == own_userfaultfd_) return false;
  Change change{*this};
  if (!change || !userfault_) return false;
  change.for_regions(any_region, range, [&](Region& region) {
    region.is_watched_by_kernel_ = false;
    change.expect_faults(region);
  });
  const OwnMappings mappings;
  bool has_released = false;
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  for (std::uint64_t at = range.start; at < range.end;) {
    const auto [outcome, vma] = mappings.find(at);
    const bool is_found = outcome == os::MemoryMap::Outcome::found;
    if (is_found) has_released |= userfault_->release(vma.range & range);
    at = is_found ? vma.range.end : at + page;
  }
  return has_released;
}

/// Reading an event lets its thread go on, and perhaps map something else there. So no copy may
/// run between that and the marks.
void PageWatch::on_events(const Userfault& source) noexcept {
  Change change{*this};
  subscribers_.for_each([](const Subscriber& each) { each.close_gate(); });
  while (const auto event = source.next()) change.remove(any_region, *event);
  subscribers_.for_each([](const Subscriber& each) { each.gate_.open(); });
}

}  // namespace spindrift::verbs
