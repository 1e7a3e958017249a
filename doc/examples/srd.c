/* One SRD queue pair writes a block to every device of a lab, and reads it back.
 *
 *   cc srd.c $(pkg-config --cflags --libs spindrift) -o srd
 *   spindrift lab --hosts 4 --loss 2% -- ./srd */
#include <spindrift_dv.h>
#include <stdio.h>
#include <stdlib.h>

enum { qkey = 0x1234, block = 4096, most_hosts = 32 };

struct host {
  struct ibv_pd* pd;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
  struct ibv_mr* mr;
  union ibv_gid gid;
  char blocks[2][block];
};

static void check(int holds, const char* what) {
  if (holds) return;
  perror(what);
  exit(1);
}

static void open_host(struct host* host, struct ibv_device* device) {
  struct ibv_context* context = ibv_open_device(device);
  check(context != NULL && ibv_query_gid(context, 1, 0, &host->gid) == 0, "open");
  host->pd = ibv_alloc_pd(context);
  host->cq = ibv_create_cq(context, 16, NULL, NULL, 0);
  check(host->pd != NULL && host->cq != NULL, "set up");
  host->mr = ibv_reg_mr(host->pd, host->blocks, sizeof host->blocks,
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
  struct ibv_qp_init_attr_ex wanted = {
      .send_cq = host->cq,
      .recv_cq = host->cq,
      .cap = {.max_send_wr = 16, .max_send_sge = 1},
      .sq_sig_all = 1,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .pd = host->pd,
      .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ};
  host->qp = spindrift_dv_create_srd(context, &wanted, 0);
  check(host->mr != NULL && host->qp != NULL, "create");

  /* As for UD: there is no peer to connect to. */
  struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .qkey = qkey, .port_num = 1};
  check(!ibv_modify_qp(host->qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
        "INIT");
  to.qp_state = IBV_QPS_RTR;
  check(!ibv_modify_qp(host->qp, &to, IBV_QP_STATE), "RTR");
  to.qp_state = IBV_QPS_RTS;
  check(!ibv_modify_qp(host->qp, &to, IBV_QP_STATE | IBV_QP_SQ_PSN), "RTS");
}

/* It waits, because SRD promises no order between two requests. */
static void transfer(struct host* from, struct host* to, struct ibv_ah* route, int reads) {
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(from->qp);
  ibv_wr_start(qp);
  (reads ? ibv_wr_rdma_read : ibv_wr_rdma_write)(qp, to->mr->rkey, (uintptr_t)to->blocks[0]);
  ibv_wr_set_ud_addr(qp, route, to->qp->qp_num, qkey);
  ibv_wr_set_sge(qp, from->mr->lkey, (uintptr_t)from->blocks[reads], block);
  check(ibv_wr_complete(qp) == 0, "post");

  struct ibv_wc done;
  while (ibv_poll_cq(from->cq, 1, &done) == 0) continue;
  check(done.status == IBV_WC_SUCCESS, ibv_wc_status_str(done.status));
}

int main(void) {
  static struct host hosts[most_hosts];
  int count = 0;
  struct ibv_device** devices = ibv_get_device_list(&count);
  check(count > 0 && count <= most_hosts, "list");
  for (int at = 0; at < count; ++at) open_host(&hosts[at], devices[at]);

  struct host* self = &hosts[0];
  for (struct host* peer = self + 1; peer < hosts + count; ++peer) {
    struct ibv_ah_attr to = {.grh.dgid = peer->gid, .is_global = 1, .port_num = 1};
    struct ibv_ah* route = ibv_create_ah(self->pd, &to);
    check(route != NULL, "address");
    snprintf(self->blocks[0], block, "a block for %s",
             ibv_get_device_name(peer->pd->context->device));
    transfer(self, peer, route, 0);
    transfer(self, peer, route, 1);
    puts(self->blocks[1]);
  }
  return 0;
}
