// Releases have moved the slots without changing the interface's version, so no table can be
// trusted. We open a device of our own whose slots only say their number, and call each verb on it.
#include "provider/verbs/slots.hpp"

#include <dlfcn.h>

#include <utility>

#include "provider/verbs/operations.hpp"

namespace spindrift::verbs {
namespace {

thread_local std::optional<std::size_t> called_slot;

/// Every release of a known version has all of them.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define SPINDRIFT_VERB(name) reinterpret_cast<decltype(::name)*>(::dlsym(handle, #name))

/// Stands in for a function of any signature. Its result reads as success, or as no object.
template <std::size_t Slot>
void* say_number() {
  called_slot = Slot;
  return nullptr;
}

template <std::size_t... Slot>
Slots numbered_slots(std::index_sequence<Slot...> /*all*/) {
  return {reinterpret_cast<void*>(say_number<Slot>)...};
}

void* open_probed(ibv_device* device, int command_fd, void* /*private_data*/) {
  ibv_context* context = allocate_context(
      device, command_fd, numbered_slots(std::make_index_sequence<std::tuple_size_v<Slots>>{}));
  return context != nullptr ? block_of(context) : nullptr;
}

/// The arguments that libibverbs looks at before it calls the provider.
struct Scratch {
  ibv_device_attr device;
  ibv_port_attr port;
  ibv_mw_bind binding;
  ibv_cq_init_attr_ex cq;
  ibv_srq_init_attr_ex srq;
  ibv_qp_init_attr_ex qp;
};

template <class Public>
Public object_in(ibv_context* context) {
  Public object{};
  object.context = context;
  return object;
}

std::optional<Slots> find_slots(void* handle, ibv_context* context) {
  Scratch scratch{};
  auto pd = object_in<ibv_pd>(context);
  auto td = object_in<ibv_td>(context);
  auto xrcd = object_in<ibv_xrcd>(context);
  auto ah = object_in<ibv_ah>(context);
  auto mw = object_in<ibv_mw>(context);
  auto cq = object_in<ibv_cq>(context);
  auto srq = object_in<ibv_srq>(context);
  auto qp = object_in<ibv_qp>(context);
  // With any other access, libibverbs would refuse a later ibv_fork_init.
  RegionFields mr{object_in<ibv_mr>(context), 0, IBV_ACCESS_ON_DEMAND};
  mw.type = IBV_MW_TYPE_1;

  // The header's inline forms of three verbs would have to be linked against libibverbs.
  const verbs_context* extended = verbs_get_ctx(context);
  Slots slots{};
  bool found_all = true;
  const auto place = [&](auto* operation, auto /*result_of_its_verb*/) {
    const auto slot = std::exchange(called_slot, {});
    found_all &=
        slot && std::exchange(slots.at(*slot), reinterpret_cast<void*>(operation)) == nullptr;
  };
  place(query_device, SPINDRIFT_VERB(ibv_query_device)(context, &scratch.device));
  place(query_port, extended->query_port(context, 1, &scratch.port, sizeof scratch.port));
  place(query_rt_values, ibv_query_rt_values_ex(context, nullptr));
  place(alloc_pd, SPINDRIFT_VERB(ibv_alloc_pd)(context));
  place(alloc_parent_domain, ibv_alloc_parent_domain(context, nullptr));
  place(dealloc_pd, SPINDRIFT_VERB(ibv_dealloc_pd)(&pd));
  place(alloc_td, ibv_alloc_td(context, nullptr));
  place(dealloc_td, ibv_dealloc_td(&td));
  place(open_xrcd, ibv_open_xrcd(context, nullptr));
  place(close_xrcd, ibv_close_xrcd(&xrcd));
  place(create_ah, SPINDRIFT_VERB(ibv_create_ah)(&pd, nullptr));
  place(destroy_ah, SPINDRIFT_VERB(ibv_destroy_ah)(&ah));
  place(reg_mr, SPINDRIFT_VERB(ibv_reg_mr_iova2)(&pd, nullptr, 0, 0, mr.access));
  place(rereg_mr, SPINDRIFT_VERB(ibv_rereg_mr)(&mr.region, 0, nullptr, nullptr, 0, 0));
  place(dereg_mr, SPINDRIFT_VERB(ibv_dereg_mr)(&mr.region));
  place(advise_mr, ibv_advise_mr(&pd, {}, 0, nullptr, 0));
  place(alloc_mw, ibv_alloc_mw(&pd, IBV_MW_TYPE_1));
  place(bind_mw, ibv_bind_mw(&qp, &mw, &scratch.binding));
  place(dealloc_mw, ibv_dealloc_mw(&mw));
  place(create_cq, SPINDRIFT_VERB(ibv_create_cq)(context, 1, nullptr, nullptr, 0));
  place(create_cq_ex, ibv_create_cq_ex(context, &scratch.cq));
  place(poll_cq, ibv_poll_cq(&cq, 0, nullptr));
  place(req_notify_cq, ibv_req_notify_cq(&cq, 0));
  place(resize_cq, SPINDRIFT_VERB(ibv_resize_cq)(&cq, 1));
  place(destroy_cq, SPINDRIFT_VERB(ibv_destroy_cq)(&cq));
  place(create_srq, SPINDRIFT_VERB(ibv_create_srq)(&pd, nullptr));
  place(create_srq_ex, extended->create_srq_ex(context, &scratch.srq));
  place(get_srq_num, ibv_get_srq_num(&srq, nullptr));
  place(modify_srq, SPINDRIFT_VERB(ibv_modify_srq)(&srq, nullptr, 0));
  place(query_srq, SPINDRIFT_VERB(ibv_query_srq)(&srq, nullptr));
  place(post_srq_recv, ibv_post_srq_recv(&srq, nullptr, nullptr));
  place(destroy_srq, SPINDRIFT_VERB(ibv_destroy_srq)(&srq));
  place(create_qp, SPINDRIFT_VERB(ibv_create_qp)(&pd, nullptr));
  place(create_qp_ex, extended->create_qp_ex(context, &scratch.qp));
  place(open_qp, ibv_open_qp(context, nullptr));
  place(modify_qp, SPINDRIFT_VERB(ibv_modify_qp)(&qp, nullptr, 0));
  place(query_qp, SPINDRIFT_VERB(ibv_query_qp)(&qp, nullptr, 0, nullptr));
  place(post_send, ibv_post_send(&qp, nullptr, nullptr));
  place(post_recv, ibv_post_recv(&qp, nullptr, nullptr));
  place(attach_mcast, SPINDRIFT_VERB(ibv_attach_mcast)(&qp, nullptr, 0));
  place(detach_mcast, SPINDRIFT_VERB(ibv_detach_mcast)(&qp, nullptr, 0));
  place(destroy_qp, SPINDRIFT_VERB(ibv_destroy_qp)(&qp));
  place(free_context, SPINDRIFT_VERB(ibv_close_device)(context));
  return found_all ? std::optional{slots} : std::nullopt;
}

std::optional<std::size_t> find_extended_qp_flag(void* handle) {
  auto* to_extended = SPINDRIFT_VERB(ibv_qp_to_qp_ex);
  alignas(ibv_qp_ex) std::array<std::uint32_t, (sizeof(ibv_qp_ex) + 256) / 4> words{};
  for (std::size_t at = offsetof(ibv_qp_ex, wr_abort) / 4; at < words.size(); ++at) {
    words.at(at) = extended_qp_bit;
    if (to_extended(reinterpret_cast<ibv_qp*>(words.data())) != nullptr) return 4 * at;
  }
  return {};
}

}  // namespace

std::optional<Layout> discover_layout(void* handle, const Functions& functions) {
  const Library probed{{.alloc_context = open_probed}, functions, {}};
  DeviceFields device{{}, &probed.operations, {}};
  ibv_context* context = SPINDRIFT_VERB(ibv_open_device)(&device.device);
  if (context == nullptr) return {};
  const auto slots = find_slots(handle, context);
  free_context(context);
  const auto flag = find_extended_qp_flag(handle);
  if (!slots || !flag) return {};
  return Layout{*slots, *flag};
}

}  // namespace spindrift::verbs
