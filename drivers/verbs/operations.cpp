// The provider's entry points. Each checks its arguments and turns failure into an errno.
#include <algorithm>
#include <cstring>
#include <memory>

#include "base/limits.hpp"
#include "os/error.hpp"
#include "verbs/abi.hpp"
#include "verbs/context.hpp"
#include "verbs/errors.hpp"
#include "verbs/mapped_memory.hpp"
#include "verbs/queries.hpp"
#include "verbs/queues.hpp"

namespace spindrift::verbs {
namespace {

using os::require;

/// An object that is nothing but its public fields.
template <class Public>
struct Plain : Pinned {
  Exposed<Public, Plain> exposed{*this};

  static std::unique_ptr<Plain> reclaim(Public* fields) {
    return std::unique_ptr<Plain>{&Exposed<Public, Plain>::behind(fields)};
  }
};

template <class Object>
int destroy(Object& object) {
  return errno_of([&] {
    object.close();
    std::default_delete<Object>{}(&object);
  });
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* input,
                 ibv_device_attr_ex* attributes, std::size_t size) {
  if ((input != nullptr && input->comp_mask != 0) || size < sizeof(ibv_device_attr)) return EINVAL;
  const ibv_device_attr_ex about = describe_device(context_of(context).device());
  std::memset(attributes, 0, size);
  std::memcpy(attributes, &about, std::min(size, sizeof about));
  return 0;
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes) {
  if (port != 1) return errno = EINVAL;
  *attributes = describe_port(context_of(context).device());
  return 0;
}

ibv_pd* alloc_pd(ibv_context* context) {
  return pointer_from([&] {
    auto domain = std::make_unique<Plain<ibv_pd>>();
    domain->exposed.fields.handle = context_of(context).call(queue::CreateDomain{}).handle;
    return &domain.release()->exposed.fields;
  });
}

int dealloc_pd(ibv_pd* domain) {
  return errno_of([&] {
    context_of(domain->context).call(queue::DestroyDomain{domain->handle});
    Plain<ibv_pd>::reclaim(domain);
  });
}

ibv_mr* reg_mr(ibv_pd* domain, void* start, std::size_t length, std::uint64_t iova, int access) {
  return pointer_from([&] {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    require((access & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP);
    require(address + length >= address, EINVAL);
    require(is_mapped(address, length, (access & IBV_ACCESS_LOCAL_WRITE) != 0), EFAULT);
    auto region = std::make_unique<Plain<ibv_mr>>();
    const queue::RegisterRegion request{domain->handle, static_cast<std::uint32_t>(access), address,
                                        iova, length};
    ibv_mr& fields = region->exposed.fields;
    fields.handle = fields.lkey = fields.rkey = context_of(domain->context).call(request).handle;
    return &region.release()->exposed.fields;
  });
}

int dereg_mr(ibv_mr* region) {
  return errno_of([&] {
    context_of(region->context).call(queue::DeregisterRegion{region->handle});
    Plain<ibv_mr>::reclaim(region);
  });
}

ibv_cq* create_cq(ibv_context* context, int entries, ibv_comp_channel* channel, int vector) {
  return pointer_from([&] {
    const auto count = static_cast<std::uint32_t>(entries);
    require(count > 0 && count <= limits::completion_queue_depth && vector == 0, EINVAL);
    context_of(context).require_opener();
    return std::make_unique<CompletionQueue>(context_of(context), count, channel)
        .release()
        ->exposed();
  });
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) {
  return CompletionQueue::of(cq).poll(most, completions);
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  CompletionQueue::of(cq).arm(solicited_only != 0);
  return 0;
}

int destroy_cq(ibv_cq* cq) { return destroy(CompletionQueue::of(cq)); }

ibv_qp* create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  return pointer_from([&] {
    const auto is_ours = [&](const ibv_cq* cq) {
      return cq != nullptr && cq->context == domain->context;
    };
    require(wanted->qp_type == IBV_QPT_RC && wanted->srq == nullptr, EOPNOTSUPP);
    require(is_ours(wanted->send_cq) && is_ours(wanted->recv_cq) &&
                queue::is_within_limits(wanted->cap),
            EINVAL);
    context_of(domain->context).require_opener();
    return std::make_unique<QueuePair>(*domain, *wanted).release()->exposed();
  });
}

int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) {
  return errno_of([&] { QueuePair::of(qp).modify(*change, mask); });
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* created_with) {
  return errno_of([&] { QueuePair::of(qp).query(*attributes, *created_with); });
}

int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
  return QueuePair::of(qp).post(list, refused);
}

int post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** refused) {
  return QueuePair::of(qp).post(list, refused);
}

int destroy_qp(ibv_qp* qp) { return destroy(QueuePair::of(qp)); }

}  // namespace

const Operations& operations() {
  static constexpr Operations table{
      query_device,  query_port, alloc_pd,  dealloc_pd, reg_mr,   dereg_mr,  create_cq, poll_cq,
      req_notify_cq, destroy_cq, create_qp, modify_qp,  query_qp, post_send, post_recv, destroy_qp};
  return table;
}

}  // namespace spindrift::verbs
