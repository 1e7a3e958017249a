// Regions and windows.
#include <sys/mman.h>

#include "verbs/context.hpp"
#include "verbs/domains.hpp"
#include "verbs/mapped_memory.hpp"
#include "verbs/operations.hpp"
#include "verbs/queue_pair.hpp"

namespace spindrift::verbs {
namespace {

void check(const queue::RegisterRegion& region) {
  require(region.address + region.length >= region.address, EINVAL);
  // Nothing is ever pinned, so all that paging on demand changes is that this may come later.
  require(
      (region.access & IBV_ACCESS_ON_DEMAND) != 0 ||
          is_mapped(region.address, region.length, (region.access & IBV_ACCESS_LOCAL_WRITE) != 0),
      EFAULT);
}

class Region : public Object<RegionFields, Region> {
 public:
  Region(ibv_pd* pd, const queue::RegisterRegion& wanted)
      : context_(context_of(pd->context)), registered_(wanted), domain_(Domain::of(pd).hold()) {
    check(wanted);
    ibv_mr& fields = exposed().region;
    fields.handle = fields.lkey = fields.rkey = context_.call(wanted).handle;
    exposed().access = static_cast<int>(wanted.access);
  }

  const queue::RegisterRegion& registered() const { return registered_; }

  void change(ibv_pd* pd, const queue::RegisterRegion& wanted) {
    check(wanted);
    context_.call(queue::ReregisterRegion{wanted, exposed().region.handle});
    registered_ = wanted;
    domain_ = Domain::of(pd).hold();
    exposed().access = static_cast<int>(wanted.access);
  }

  void close() { context_.call_to_end(queue::DeregisterRegion{exposed().region.handle}); }

 private:
  Context& context_;
  queue::RegisterRegion registered_;
  Dependents::Hold domain_;
};

class Window : public Object<ibv_mw, Window> {
 public:
  Window(ibv_pd* pd, ibv_mw_type type) : domain_(Domain::of(pd).hold()) {
    const std::uint32_t key =
        context_of(pd->context).call(queue::CreateWindow{pd->handle, type}).handle;
    exposed() = {pd->context, pd, key, key, type};
  }

  void close() {
    context_of(exposed().context).call_to_end(queue::DestroyWindow{exposed().handle});
  }

 private:
  Dependents::Hold domain_;
};

/// Returns false if a page is not mapped with that access.
bool fault_in(std::uint64_t address, std::size_t length, bool for_writing) {
  if (!is_mapped(address, length, for_writing)) return false;
  // Only advice: Linux before 5.14 refuses it, and the pages then come in on first use.
  const std::size_t offset = address % static_cast<std::size_t>(::getpagesize());
  ::madvise(reinterpret_cast<void*>(address - offset), offset + length,
            for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  return true;
}

}  // namespace

ibv_mr* reg_mr(ibv_pd* pd, void* start, std::size_t length, std::uint64_t iova, int access) {
  return pointer_from([&] {
    const queue::RegisterRegion wanted{pd->handle, static_cast<std::uint32_t>(access),
                                       reinterpret_cast<std::uintptr_t>(start), iova, length};
    return &Region::create(pd, wanted)->region;
  });
}

int rereg_mr(ibv_mr* mr, int changes, ibv_pd* pd, void* start, std::size_t length, int access) {
  return errno_of([&] {
    queue::RegisterRegion wanted = Region::of(mr).registered();
    if ((changes & IBV_REREG_MR_CHANGE_PD) == 0) pd = mr->pd;
    if (!belongs_to(mr->context, pd)) fail(EINVAL, "another context's domain");
    wanted.domain = pd->handle;
    if ((changes & IBV_REREG_MR_CHANGE_ACCESS) != 0)
      wanted.access = static_cast<std::uint32_t>(access);
    if ((changes & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
      wanted.address = wanted.iova = reinterpret_cast<std::uintptr_t>(start);
      wanted.length = length;
    }
    Region::of(mr).change(pd, wanted);
  });
}

int dereg_mr(ibv_mr* mr) { return Region::destroy(mr); }

int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* ranges,
              std::uint32_t count) {
  return errno_of([&] {
    require(advice <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, EOPNOTSUPP);
    require((flags & ~IBV_ADVISE_MR_FLAG_FLUSH) == 0, EINVAL);
    const bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    for (const ibv_sge& range : std::span{ranges, count}) {
      const queue::LocateRange request{range, pd->handle,
                                       for_writing ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U};
      const std::uint64_t address = context_of(pd->context).call(request).address;
      if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) continue;
      require(fault_in(address, range.length, for_writing) || flags == 0, EFAULT);
    }
  });
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return pointer_from([&] { return Window::create(pd, type); });
}

int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* binding) {
  if (qp->qp_type == IBV_QPT_XRC_RECV || qp->context != mw->context) return errno = EINVAL;
  const std::uint32_t key = ibv_inc_rkey(mw->rkey);
  QueuePair& queue_pair = QueuePair::of(qp);
  queue::SendQueue& sends = queue_pair.start_batch();
  if ((binding->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0) sends.refuse(EINVAL);
  sends.add(binding->wr_id, IBV_WR_BIND_MW, binding->send_flags);
  sends.set_binding(*mw, key, binding->bind_info);
  const int error = queue_pair.complete_batch();
  if (error == 0) mw->rkey = key;
  return error;
}

int dealloc_mw(ibv_mw* mw) { return Window::destroy(mw); }

}  // namespace spindrift::verbs
