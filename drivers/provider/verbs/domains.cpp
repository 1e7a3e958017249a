#include "provider/verbs/domains.hpp"

#include <fcntl.h>

#include "base/mistake.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/operations.hpp"

namespace spindrift::verbs {

Domain::Domain(ibv_context* context) : Object(context) {
  exposed() = {context, context_.call(abi::AllocPd{}).handle};
}

Domain::Domain(Domain& inner, const ThreadDomain* thread)
    : Object(inner.exposed().context),
      inner_(inner.hold()),
      thread_(thread != nullptr ? thread->dependents.hold() : nullptr) {
  exposed() = inner.exposed();
}

std::unique_ptr<Domain> Domain::make_stand_in() {
  if (is_parent()) context_.require_opener();
  return std::make_unique<Domain>(exposed().context);
}

void Domain::close() {
  if (const long count = dependents_.count()) {
    fail_because(EBUSY, "the protection domain is still in use, by ", count,
                 " of the regions, windows, queue pairs, queues and address handles made on it; "
                 "destroy those first");
  }
  if (!is_parent()) context_.call_to_end(abi::DeallocPd{exposed().handle});
}

Xrcd::Xrcd(ibv_context* context, const ibv_xrcd_init_attr& wanted)
    : Object(context), has_file(wanted.fd != -1) {
  const bool may_create = (wanted.oflags & O_CREAT) != 0;
  const bool must_create = may_create && (wanted.oflags & O_EXCL) != 0;
  const abi::OpenXrcd request{may_create ? 1U : 0U, must_create ? 1U : 0U};
  handle = context_.call(request, {&wanted.fd, wanted.fd == -1 ? 0U : 1U}).handle;
  exposed().context = context;
}

std::unique_ptr<Xrcd> Xrcd::make_stand_in() {
  if (has_file) context_.require_opener();
  return std::make_unique<Xrcd>(exposed().context, ibv_xrcd_init_attr{0, -1, O_CREAT});
}

void Xrcd::close() { context_.call_to_end(abi::CloseXrcd{handle}); }

ibv_pd* alloc_pd(ibv_context* context) {
  return pointer_from("ibv_alloc_pd", [&] { return Domain::create(context); });
}

// Its allocator is never called: rings have to lie in memory that is shared with the engine.
ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* wanted) {
  return pointer_from("ibv_alloc_parent_domain", [&] {
    constexpr unsigned known =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    require((wanted->comp_mask & ~known) == 0, EINVAL);
    return Domain::create(
        Domain::within(context, wanted->pd),
        wanted->td != nullptr ? &ThreadDomain::within(context, wanted->td) : nullptr);
  });
}

int dealloc_pd(ibv_pd* pd) { return Domain::destroy("ibv_dealloc_pd", pd); }

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* wanted) {
  return pointer_from("ibv_alloc_td", [&] {
    require(wanted->comp_mask == 0, EINVAL);
    return ThreadDomain::create(context);
  });
}

int dealloc_td(ibv_td* td) { return ThreadDomain::destroy("ibv_dealloc_td", td); }

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* wanted) {
  return pointer_from("ibv_open_xrcd", [&] {
    if (wanted->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
      fail_because(EINVAL, "comp_mask is ", in_hex(wanted->comp_mask),
                   "; expected IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS");
    }
    return Xrcd::create(context, *wanted);
  });
}

int close_xrcd(ibv_xrcd* xrcd) { return Xrcd::destroy("ibv_close_xrcd", xrcd); }

}  // namespace spindrift::verbs
