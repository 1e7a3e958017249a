// Regions and windows.
#include <sys/mman.h>

#include "client/explanation.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/domains.hpp"
#include "provider/verbs/memcheck.hpp"
#include "provider/verbs/objects.hpp"
#include "provider/verbs/operations.hpp"
#include "provider/verbs/own_mappings.hpp"
#include "provider/verbs/pinned_pages.hpp"
#include "provider/verbs/queue_pair.hpp"

namespace spindrift::verbs {
namespace {

bool is_usable(AddressRange range, bool for_writing) {
  return OwnMappings{}.for_each(range, for_writing, [](const os::Vma& /*any*/) {});
}

/// The page map of a region, and the watch that keeps it.
class WatchedPages {
 public:
  /// Throws EFAULT unless the process may use the memory so.
  WatchedPages(Context& context, AddressRange range, bool for_writing)
      : block_(new_page_map(context, range, for_writing)),
        watch_(context.page_watch(), {block_.memory(), range}, for_writing) {}

  void add_to(abi::RegisterRegion& request) const {
    request.has_page_map = 1;
    request.page_map = block_.place();
    request.gate = Context::gate_place();
  }

 private:
  static client::Arenas::Block new_page_map(Context& context, AddressRange range,
                                            bool for_writing) {
    // A mistaken length should not cost an arena.
    constexpr std::uint64_t suspicious = std::uint64_t{1} << 32;
    if (range.size() >= suspicious && !is_usable(range, for_writing))
      fail_as_unusable(range, for_writing);
    return context.arenas().allocate(std::bit_ceil(abi::PageMap::bytes_for(range)));
  }

  client::Arenas::Block block_;
  PageWatch::Region watch_;
};

class Region : public Object<RegionFields, Region, ibv_mr> {
 public:
  static constexpr const char* noun = "region";

  Region(ibv_pd* pd, abi::RegisterRegion wanted)
      : Object(pd->context),
        domain_(Domain::within(pd->context, pd).hold()),
        pages_(watch(wanted)),
        pin_(pin(wanted)),
        registered_(wanted) {
    ibv_mr& fields = exposed().region;
    fields.handle = fields.lkey = fields.rkey = context_.call(as_sent(wanted, pin_.get())).handle;
    exposed().access = static_cast<int>(wanted.access);
  }

  const abi::RegisterRegion& registered() const { return registered_; }

  /// Unless it `moves`, the pages that have left stay out of reach.
  void change(ibv_pd* pd, abi::RegisterRegion wanted, bool moves) {
    Dependents::Hold domain = Domain::within(exposed().region.context, pd).hold();
    wanted.pd = pd->handle;
    const bool keeps_pages = !moves && pages_ && !is_on_demand(wanted);
    if (keeps_pages && !is_usable(range_of(wanted), is_written(wanted)))
      fail_as_unusable(range_of(wanted), is_written(wanted));
    std::unique_ptr<WatchedPages> pages = keeps_pages ? nullptr : watch(wanted);
    const bool keeps_pin =
        !moves && pin_ && pin_->is_writable() == is_written(wanted) && !is_on_demand(wanted);
    std::unique_ptr<Pin> fresh = keeps_pin ? nullptr : pin(wanted);
    context_.call(abi::ReregisterRegion{as_sent(wanted, (keeps_pin ? pin_ : fresh).get()),
                                        exposed().region.handle});
    if (!keeps_pages) pages_ = std::move(pages);
    if (!keeps_pin) pin_ = std::move(fresh);
    registered_ = wanted;
    domain_ = std::move(domain);
    exposed().access = static_cast<int>(wanted.access);
  }

  void close() { context_.call_to_end(abi::DeregisterRegion{exposed().region.handle}); }

 private:
  using Pin = client::Pinner::Pin;

  static AddressRange range_of(const abi::RegisterRegion& region) {
    return {region.address, region.address + region.length};
  }

  static bool is_written(const abi::RegisterRegion& region) {
    return (region.access & IBV_ACCESS_LOCAL_WRITE) != 0;
  }

  static bool is_on_demand(const abi::RegisterRegion& region) {
    return (region.access & IBV_ACCESS_ON_DEMAND) != 0;
  }

  static abi::RegisterRegion as_sent(abi::RegisterRegion region, const Pin* pin) {
    if (pin != nullptr) region.address = pin->io_address();
    return region;
  }

  /// A region on demand follows its addresses, which need not be mapped yet.
  std::unique_ptr<WatchedPages> watch(abi::RegisterRegion& wanted) {
    wanted.has_page_map = 0;
    // An empty range may also be one that wraps round, which the engine refuses.
    if (context_.device().is_on_card() || is_on_demand(wanted) || range_of(wanted).empty())
      return nullptr;
    auto pages = std::make_unique<WatchedPages>(context_, range_of(wanted), is_written(wanted));
    pages->add_to(wanted);
    if (is_written(wanted)) expect_stores_by_engine(range_of(wanted));
    return pages;
  }

  std::unique_ptr<Pin> pin(const abi::RegisterRegion& wanted) {
    if (!context_.device().is_on_card()) return nullptr;
    require(!is_on_demand(wanted), EOPNOTSUPP);
    if (range_of(wanted).empty()) return nullptr;
    auto pinned = pin_pages(context_.pinner(), range_of(wanted), is_written(wanted));
    if (is_written(wanted)) expect_stores_by_engine(range_of(wanted));
    return pinned;
  }

  Dependents::Hold domain_;
  // It has at most one of these two, which goes only once the engine has let go of the region.
  std::unique_ptr<WatchedPages> pages_;
  std::unique_ptr<Pin> pin_;
  abi::RegisterRegion registered_;
};

class Window : public Object<ibv_mw, Window> {
 public:
  static constexpr const char* noun = "window";

  Window(ibv_pd* pd, ibv_mw_type type)
      : Object(pd->context), domain_(Domain::within(pd->context, pd).hold()) {
    const std::uint32_t key = context_.call(abi::CreateWindow{pd->handle, type}).handle;
    exposed() = {pd->context, pd, key, key, type};
  }

  void close() { context_.call_to_end(abi::DestroyWindow{exposed().handle}); }

 private:
  Dependents::Hold domain_;
};

/// Returns false if a page is not mapped with that access.
bool fault_in(std::uint64_t address, std::size_t length, bool for_writing) {
  if (!is_usable({address, address + length}, for_writing)) return false;
  // Only advice: Linux before 5.14 refuses it, and the pages then come in on first use.
  const std::size_t offset = address % static_cast<std::size_t>(::getpagesize());
  ::madvise(reinterpret_cast<void*>(address - offset), offset + length,
            for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  return true;
}

}  // namespace

ibv_mr* reg_mr(ibv_pd* pd, void* start, std::size_t length, std::uint64_t iova, int access) {
  return pointer_from("ibv_reg_mr", [&] {
    Domain::within(pd->context, pd);  // In a forked child this may change its handle.
    const abi::RegisterRegion wanted{pd->handle, static_cast<std::uint32_t>(access),
                                     reinterpret_cast<std::uintptr_t>(start), iova, length};
    return &Region::create(pd, wanted)->region;
  });
}

int rereg_mr(ibv_mr* mr, int changes, ibv_pd* pd, void* start, std::size_t length, int access) {
  return errno_of("ibv_rereg_mr", [&] {
    abi::RegisterRegion wanted = Region::named(mr).registered();
    if ((changes & IBV_REREG_MR_CHANGE_PD) == 0) pd = mr->pd;
    if ((changes & IBV_REREG_MR_CHANGE_ACCESS) != 0)
      wanted.access = static_cast<std::uint32_t>(access);
    if ((changes & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
      wanted.address = wanted.iova = reinterpret_cast<std::uintptr_t>(start);
      wanted.length = length;
    }
    Region::of(mr).change(pd, wanted, (changes & IBV_REREG_MR_CHANGE_TRANSLATION) != 0);
  });
}

int dereg_mr(ibv_mr* mr) { return Region::destroy("ibv_dereg_mr", mr); }

int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* ranges,
              std::uint32_t count) {
  return errno_of("ibv_advise_mr", [&] {
    require(advice <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT &&
                !context_of(pd->context).device().is_on_card(),
            EOPNOTSUPP);
    require((flags & ~IBV_ADVISE_MR_FLAG_FLUSH) == 0, EINVAL);
    const bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    for (const ibv_sge& range : std::span{ranges, count}) {
      const abi::LocateRange request{range, pd->handle,
                                     for_writing ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U};
      const std::uint64_t address = Domain::named(pd).context().call(request).address;
      if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) continue;
      require(fault_in(address, range.length, for_writing) || flags == 0, EFAULT);
    }
  });
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return pointer_from("ibv_alloc_mw", [&] { return Window::create(pd, type); });
}

int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* binding) {
  QueuePair& ours = QueuePair::of(qp);
  if (qp->qp_type == IBV_QPT_XRC_RECV || qp->context != mw->context) {
    client::explain("ibv_bind_mw: expected a queue pair that sends, of the window's ibv_context");
    return errno = EINVAL;
  }
  client::SendQueue& sends = ours.start_batch();
  if ((binding->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0)
    sends.refuse_because("a window of type 1 cannot have IBV_ACCESS_ZERO_BASED; use type 2");
  sends.add(binding->wr_id, IBV_WR_BIND_MW, binding->send_flags);
  sends.set_binding(*mw, ibv_inc_rkey(mw->rkey), binding->bind_info);
  return ours.complete_batch();
}

int dealloc_mw(ibv_mw* mw) { return Window::destroy("ibv_dealloc_mw", mw); }

}  // namespace spindrift::verbs
