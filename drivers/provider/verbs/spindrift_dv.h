/* Spindrift's additions to the verbs: SRD queue pairs. See doc/srd.md.
 *
 * All of it is inline, so a program needs no library but libibverbs, and still runs where there is
 * no Spindrift. It needs the headers of rdma-core 25 or later. Later releases keep what is here. */
#ifndef SPINDRIFT_DV_H
#define SPINDRIFT_DV_H

/* NOLINTBEGIN: this is C */
#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

/* A locally administered OUI. With --efa it moves from `vendor_id` to `hw_ver`. */
#define SPINDRIFT_DV_VENDOR_ID 0x025344u

/* Each SEND's receive starts with 40 bytes for the sender's IP header, as on a UD queue pair, so
 * that ibv_create_ah_from_wc() can address the answer. */
#define SPINDRIFT_DV_SRD_WITH_GRH 0x40000000u

/* How the provider is told. Use spindrift_dv_create_srd(). */
#define SPINDRIFT_DV_QP_CREATE_SRD 0x80000000u

/* Whether the device is one of Spindrift's. */
static inline int spindrift_dv_is_supported(struct ibv_context* context) {
  struct verbs_context* provider = verbs_get_ctx_op(context, query_device_ex);
  struct ibv_device_attr_ex device;
  memset(&device, 0, sizeof device);
  return provider != NULL &&
         provider->query_device_ex(context, NULL, &device, sizeof device) == 0 &&
         (device.orig_attr.vendor_id == SPINDRIFT_DV_VENDOR_ID ||
          device.orig_attr.hw_ver == SPINDRIFT_DV_VENDOR_ID);
}

/* As ibv_create_qp_ex(), but `qp_type` is ignored. `flags` is 0 or SPINDRIFT_DV_SRD_WITH_GRH.
 *
 * The queue pair's states and attributes are those of UD. Name each request's destination with
 * ibv_wr_set_ud_addr(). Fails with EOPNOTSUPP on another vendor's device, or on one whose transport
 * is plain. */
static inline struct ibv_qp* spindrift_dv_create_srd(struct ibv_context* context,
                                                     struct ibv_qp_init_attr_ex* attributes,
                                                     uint32_t flags) {
  struct verbs_context* provider = verbs_get_ctx_op(context, create_qp_ex);
  struct ibv_qp_init_attr_ex wanted = *attributes;
  struct ibv_qp* created;
  if (provider == NULL || !spindrift_dv_is_supported(context)) {
    errno = EOPNOTSUPP;
    return NULL;
  }
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0) flags |= wanted.create_flags;
  wanted.qp_type = IBV_QPT_DRIVER;
  wanted.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
  wanted.create_flags = flags | SPINDRIFT_DV_QP_CREATE_SRD;
  created = provider->create_qp_ex(context, &wanted);
  if (created != NULL) attributes->cap = wanted.cap;
  return created;
}

/* NOLINTEND */
#endif
