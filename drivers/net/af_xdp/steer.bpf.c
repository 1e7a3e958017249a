// The XDP program: RoCE frames go to the engine's socket for their queue, and all else to the
// kernel. With no socket, everything goes to the kernel.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

// These headers must follow the kernel's types.
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

enum { roce_port = 4791, vlan_tag_size = 4, fragment_bits = 0x3fff };

// DPDK's driver looks for this name.
struct {
  __uint(type, BPF_MAP_TYPE_XSKMAP);
  __uint(max_entries, 1024);
  __type(key, __u32);
  __type(value, __u32);
} xsks_map SEC(".maps");

SEC("xdp")
int spindrift_steer(struct xdp_md* frame) {
  const void* start = (const void*)(long)frame->data;
  const void* end = (const void*)(long)frame->data_end;
  const __be16* type = start + 2 * ETH_ALEN;
  if (start + ETH_HLEN + vlan_tag_size > end) return XDP_PASS;
  if (*type == bpf_htons(ETH_P_8021Q)) type += vlan_tag_size / sizeof *type;

  const struct iphdr* v4 = (const void*)(type + 1);
  const struct ipv6hdr* v6 = (const void*)v4;
  if ((const void*)(v6 + 1) > end) return XDP_PASS;  // No RoCE frame is shorter.

  const struct udphdr* udp = NULL;
  if (*type == bpf_htons(ETH_P_IP) && v4->ihl == 5 && v4->protocol == IPPROTO_UDP &&
      (v4->frag_off & bpf_htons(fragment_bits)) == 0) {
    udp = (const void*)(v4 + 1);
  } else if (*type == bpf_htons(ETH_P_IPV6) && v6->nexthdr == IPPROTO_UDP) {
    udp = (const void*)(v6 + 1);
  }
  if (udp == NULL || (const void*)(udp + 1) > end || udp->dest != bpf_htons(roce_port))
    return XDP_PASS;
  return (int)bpf_redirect_map(&xsks_map, frame->rx_queue_index, XDP_PASS);
}
