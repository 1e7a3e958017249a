// Preloaded by --efa, in front of libefa's calls for SRD. It is in every process of a command, so
// it links against nothing but libc, and reaches the provider through the context.
#include <dlfcn.h>
#include <infiniband/efadv.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "base/limits.hpp"
#include "provider/shim/hidden.hpp"
#include "provider/verbs/efa.hpp"
#include "provider/verbs/spindrift_dv.h"

namespace spindrift::efa {
namespace {

/// Later headers name it EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE.
constexpr std::uint32_t can_write = 1U << 3;

ibv_qp* refuse(int error) {
  errno = error;
  return nullptr;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const bool spindrift_efa_is_preloaded = true;

// libfabric's verbs provider leaves any device of Amazon's to its efa provider.
SPINDRIFT_EXPORT(int, ibv_query_device, (ibv_context * context, ibv_device_attr* about)) {
  // As libibverbs does. Its own function cannot be looked up where a program has loaded it
  // privately.
  const int error = verbs_get_ctx(context)->query_device_ex(
      context, nullptr, reinterpret_cast<ibv_device_attr_ex*>(about), sizeof *about);
  if (error == 0 && about->vendor_id == vendor_id && about->hw_ver == SPINDRIFT_DV_VENDOR_ID &&
      shim::is_in_libfabric(__builtin_return_address(0))) {
    about->vendor_id = SPINDRIFT_DV_VENDOR_ID;
  }
  return error;
}

SPINDRIFT_EXPORT(int, efadv_query_device,
                 (ibv_context * context, efadv_device_attr* attributes, std::uint32_t size)) {
  // libfabric's efa provider would claim the device, and needs far more of EFA than SRD.
  if (shim::is_in_libfabric(__builtin_return_address(0)) || spindrift_dv_is_supported(context) == 0)
    return EOPNOTSUPP;
  if (size < offsetof(efadv_device_attr, device_caps)) return EINVAL;
  efadv_device_attr all{};
  all.max_sq_wr = all.max_rq_wr = limits::work_queue_depth;
  all.max_sq_sge = all.max_rq_sge = limits::max_sge;
  all.inline_buf_size = limits::inline_size;
  all.device_caps = EFADV_DEVICE_ATTR_CAPS_RDMA_READ | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY | can_write;
  all.max_rdma_size = limits::message_size;
  std::memset(attributes, 0, size);
  std::memcpy(attributes, &all, std::min<std::size_t>(size, sizeof all));
  return 0;
}

SPINDRIFT_EXPORT(ibv_qp*, efadv_create_qp_ex,
                 (ibv_context * context, ibv_qp_init_attr_ex* attributes,
                  efadv_qp_init_attr* of_efa, std::uint32_t size)) {
  constexpr std::size_t known =
      offsetof(efadv_qp_init_attr, driver_qp_type) + sizeof(std::uint32_t);
  if (size < known || of_efa->comp_mask != 0) return refuse(EINVAL);
  const std::span rest{reinterpret_cast<const std::uint8_t*>(of_efa) + known, size - known};
  if (attributes->qp_type != IBV_QPT_DRIVER || of_efa->driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD ||
      std::ranges::any_of(rest, [](std::uint8_t byte) { return byte != 0; })) {
    return refuse(EOPNOTSUPP);
  }
  return spindrift_dv_create_srd(context, attributes, 0);
}

SPINDRIFT_EXPORT(ibv_qp*, efadv_create_driver_qp,
                 (ibv_pd * domain, ibv_qp_init_attr* attributes, std::uint32_t type)) {
  if (attributes->qp_type != IBV_QPT_DRIVER) return refuse(EINVAL);
  if (type != EFADV_QP_DRIVER_TYPE_SRD) return refuse(EOPNOTSUPP);
  ibv_qp_init_attr_ex extended{};
  std::memcpy(&extended, attributes, offsetof(ibv_qp_init_attr_ex, comp_mask));
  extended.comp_mask = IBV_QP_INIT_ATTR_PD;
  extended.pd = domain;
  ibv_qp* created = spindrift_dv_create_srd(domain->context, &extended, 0);
  attributes->cap = extended.cap;
  return created;
}

}  // namespace spindrift::efa
