// libibverbs' private interface to providers, version 34 (rdma-core 39 to 56). No package ships
// its header, and nothing outside this pair of files depends on its layout.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/pinned.hpp"

namespace spindrift::verbs {

class Context;

/// A public verbs structure as handed to the application, and the object behind it.
template <class Public, class Object>
struct Exposed {
  explicit Exposed(Object& behind) : object(&behind) {}

  static Object& behind(Public* exposed) { return *reinterpret_cast<Exposed*>(exposed)->object; }

  Public fields{};
  /// libibverbs keeps private fields after the public ones, and zero means "ordinary" in all.
  std::array<std::byte, 512> room{};
  Object* object;
};

/// What this provider implements. libibverbs answers the rest with EOPNOTSUPP.
struct Operations {
  int (*query_device)(ibv_context*, const ibv_query_device_ex_input*, ibv_device_attr_ex*,
                      std::size_t);
  int (*query_port)(ibv_context*, std::uint8_t, ibv_port_attr*);
  ibv_pd* (*alloc_pd)(ibv_context*);
  int (*dealloc_pd)(ibv_pd*);
  ibv_mr* (*reg_mr)(ibv_pd*, void*, std::size_t, std::uint64_t, int);
  int (*dereg_mr)(ibv_mr*);
  ibv_cq* (*create_cq)(ibv_context*, int, ibv_comp_channel*, int);
  int (*poll_cq)(ibv_cq*, int, ibv_wc*);
  int (*req_notify_cq)(ibv_cq*, int);
  int (*destroy_cq)(ibv_cq*);
  ibv_qp* (*create_qp)(ibv_pd*, ibv_qp_init_attr*);
  int (*modify_qp)(ibv_qp*, ibv_qp_attr*, int);
  int (*query_qp)(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*);
  int (*post_send)(ibv_qp*, ibv_send_wr*, ibv_send_wr**);
  int (*post_recv)(ibv_qp*, ibv_recv_wr*, ibv_recv_wr**);
  int (*destroy_qp)(ibv_qp*);
};

const Operations& operations();
Context& context_of(ibv_context* context);

}  // namespace spindrift::verbs
