// The provider's entry points, named as libibverbs names them. Each checks its arguments and turns
// failure into an errno.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

namespace spindrift::verbs {

// queries.cpp
int query_device(ibv_context* context, const ibv_query_device_ex_input* input,
                 ibv_device_attr_ex* attributes, std::size_t size);
int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes);
int query_rt_values(ibv_context* context, ibv_values_ex* values);

// domains.cpp
ibv_pd* alloc_pd(ibv_context* context);
ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* wanted);
int dealloc_pd(ibv_pd* pd);
ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* wanted);
int dealloc_td(ibv_td* td);
ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* wanted);
int close_xrcd(ibv_xrcd* xrcd);

// address_handles.cpp
ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* wanted);
int destroy_ah(ibv_ah* ah);

// memory.cpp
ibv_mr* reg_mr(ibv_pd* pd, void* start, std::size_t length, std::uint64_t iova, int access);
int rereg_mr(ibv_mr* mr, int changes, ibv_pd* pd, void* start, std::size_t length, int access);
int dereg_mr(ibv_mr* mr);
int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* ranges,
              std::uint32_t count);
ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type);
int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* binding);
int dealloc_mw(ibv_mw* mw);

// completion_queue.cpp
ibv_cq* create_cq(ibv_context* context, int entries, ibv_comp_channel* channel, int vector);
ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted);
int poll_cq(ibv_cq* cq, int max_count, ibv_wc* completions);
int req_notify_cq(ibv_cq* cq, int solicited_only);
int resize_cq(ibv_cq* cq, int entries);
int destroy_cq(ibv_cq* cq);

// shared_queue.cpp
ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted);
ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* wanted);
int get_srq_num(ibv_srq* srq, std::uint32_t* number);
int modify_srq(ibv_srq* srq, ibv_srq_attr* change, int mask);
int query_srq(ibv_srq* srq, ibv_srq_attr* attributes);
int post_srq_recv(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** refused);
int destroy_srq(ibv_srq* srq);

// queue_pair.cpp
ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted);
ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted);
ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* wanted);
int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask);
int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* created_with);
int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused);
int post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** refused);
int attach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t lid);
int detach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t lid);
int destroy_qp(ibv_qp* qp);

}  // namespace spindrift::verbs
