#include "provider/verbs/srq.hpp"

#include <algorithm>
#include <bit>

#include "base/mistake.hpp"
#include "client/objects.hpp"
#include "provider/verbs/completion_queue.hpp"
#include "provider/verbs/context.hpp"
#include "provider/verbs/domains.hpp"
#include "provider/verbs/operations.hpp"

namespace spindrift::verbs {
namespace {

bool is_xrc(const ibv_srq_init_attr_ex& wanted) {
  return (wanted.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && wanted.srq_type == IBV_SRQT_XRC;
}

std::uint32_t checked_depth(std::uint32_t entries, std::uint32_t max_sge) {
  if (entries == 0) fail_because(EINVAL, "max_wr is 0; expected 1 to ", limits::work_queue_depth);
  require(abi::is_within_limits(entries, max_sge), EINVAL);
  return entries;
}

class Srq : public Object<ibv_srq, Srq> {
 public:
  static constexpr const char* noun = "shared receive queue";

  /// The sizes in `wanted` are raised to the real ones.
  Srq(ibv_context* context, ibv_srq_init_attr_ex& wanted)
      : Object(context),
        domain_(Domain::of(wanted.pd).hold()),
        srq_(context_.arenas(), checked_depth(wanted.attr.max_wr, wanted.attr.max_sge),
             std::max(wanted.attr.max_sge, 1U), credits_.get()) {
    const bool xrc = is_xrc(wanted);
    srq_.create(context_, {.cookie = reinterpret_cast<std::uintptr_t>(&exposed()),
                           .pd = wanted.pd->handle,
                           .xrcd = xrc ? Xrcd::of(wanted.xrcd).handle : abi::no_handle,
                           .completions = xrc ? wanted.cq->handle : abi::no_handle});
    if (xrc) {
      xrc_completions_ = wanted.cq;
      xrc_credits_.key = CreditIndex::key_of_xrc_queue(srq_.number());
      xrc_credits_.receives = credits_.get();
      add_credits(wanted.cq, xrc_credits_);
      context_.flusher().add_user(recovery_of(wanted.cq), 1);
    }
    exposed() = {context,
                 wanted.srq_context,
                 wanted.pd,
                 srq_.handle(),
                 PTHREAD_MUTEX_INITIALIZER,
                 PTHREAD_COND_INITIALIZER,
                 0};
    wanted.attr.max_wr = std::bit_ceil(wanted.attr.max_wr);
    wanted.attr.max_sge = srq_.max_sge();
  }

  std::uint32_t number() const { return srq_.number(); }
  const std::shared_ptr<client::Credits>& credits() const { return credits_; }

  int post(ibv_recv_wr* list, ibv_recv_wr** refused) {
    if (context_.is_inherited())
      return refuse_all(list, refused, refuse_to_child("ibv_post_srq_recv"));
    const std::lock_guard lock{mutex_};
    const int error = srq_.post(list, refused);
    if (error != 0) errno = error;
    return error;
  }

  void modify(ibv_srq_attr& change, int mask) {
    const bool resizes = (mask & IBV_SRQ_MAX_WR) != 0;
    if (resizes) checked_depth(change.max_wr, srq_.max_sge());
    context_.require_opener();
    const std::lock_guard lock{mutex_};
    srq_.modify(context_, change, mask);
    if (resizes) change.max_wr = std::bit_ceil(change.max_wr);
  }

  void close() {
    ibv_srq& srq = exposed();
    const abi::Destroyed read = context_.call_to_end(abi::DestroySrq{srq.handle});
    if (xrc_completions_ != nullptr) {
      remove_credits(xrc_completions_, xrc_credits_);
      context_.flusher().add_user(recovery_of(xrc_completions_), -1);
    }
    context_.discard_events();
    await_acknowledgements(srq, [&] { return srq.events_completed >= read.async_events; });
  }

 private:
  Dependents::Hold domain_;
  std::shared_ptr<client::Credits> credits_ = std::make_shared<client::Credits>();
  ibv_cq* xrc_completions_ = nullptr;
  CreditIndex::Entry xrc_credits_;
  std::mutex mutex_;
  client::Srq srq_;
};

}  // namespace

void require_srq(ibv_context* context, ibv_srq* srq) { Srq::within(context, srq); }

std::shared_ptr<client::Credits> credits_of(ibv_srq* srq) { return Srq::of(srq).credits(); }

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted) {
  ibv_srq_init_attr_ex extended{};
  extended.attr = wanted->attr;
  extended.comp_mask = IBV_SRQ_INIT_ATTR_PD;
  extended.pd = pd;
  ibv_srq* srq = create_srq_ex(pd->context, &extended);
  wanted->attr = extended.attr;
  return srq;
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* wanted) {
  return pointer_from("ibv_create_srq", [&] {
    const auto has = [&](std::uint32_t field) { return (wanted->comp_mask & field) != 0; };
    require(wanted->comp_mask < IBV_SRQ_INIT_ATTR_TM &&
                (!has(IBV_SRQ_INIT_ATTR_TYPE) || wanted->srq_type <= IBV_SRQT_XRC),
            EOPNOTSUPP);
    if (!has(IBV_SRQ_INIT_ATTR_PD))
      fail_because(EINVAL, "it needs a protection domain; put IBV_SRQ_INIT_ATTR_PD in comp_mask");
    Domain::within(context, wanted->pd);
    if (is_xrc(*wanted)) {
      if (!has(IBV_SRQ_INIT_ATTR_XRCD) || !has(IBV_SRQ_INIT_ATTR_CQ))
        fail_because(EINVAL,
                     "XRC needs IBV_SRQ_INIT_ATTR_XRCD and IBV_SRQ_INIT_ATTR_CQ in comp_mask");
      Xrcd::within(context, wanted->xrcd);
      require_completion_queue(context, wanted->cq);
    }
    return Srq::create(context, *wanted);
  });
}

int get_srq_num(ibv_srq* srq, std::uint32_t* number) {
  if (Srq::of(srq).number() == 0) return EOPNOTSUPP;  // Only those of XRC have one.
  *number = Srq::of(srq).number();
  return 0;
}

int modify_srq(ibv_srq* srq, ibv_srq_attr* change, int mask) {
  return errno_of("ibv_modify_srq", [&] { Srq::named(srq).modify(*change, mask); });
}

int query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
  return errno_of("ibv_query_srq", [&] {
    *attributes = Srq::named(srq).context().call(abi::QuerySrq{srq->handle});
  });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** refused) {
  return Srq::of(srq).post(list, refused);
}

int destroy_srq(ibv_srq* srq) { return Srq::destroy("ibv_destroy_srq", srq); }

}  // namespace spindrift::verbs
