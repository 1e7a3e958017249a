// Listens as libfabric's servers do, and prints the address at which it can be reached.
#include <arpa/inet.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

void check(int result) {
  if (result == 0) return;
  std::fprintf(stderr, "%s\n", fi_strerror(-result));
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main(int count, char** words) {
  if (count != 3) return EXIT_FAILURE;
  fi_info* hints = fi_allocinfo();
  hints->caps = FI_MSG;
  hints->mode = ~0ULL;
  hints->ep_attr->type = FI_EP_MSG;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = ::strdup("verbs");
  fi_info* info = nullptr;
  check(fi_getinfo(FI_VERSION(1, 9), words[1], words[2], FI_SOURCE, hints, &info));

  fid_fabric* fabric = nullptr;
  fid_eq* events = nullptr;
  fid_pep* listener = nullptr;
  fi_eq_attr attributes{};
  check(fi_fabric(info->fabric_attr, &fabric, nullptr));
  check(fi_eq_open(fabric, &attributes, &events, nullptr));
  check(fi_passive_ep(fabric, info, &listener, nullptr));
  check(fi_pep_bind(listener, &events->fid, 0));
  check(fi_listen(listener));
  sockaddr_in address{};
  std::size_t size = sizeof address;
  check(fi_getname(&listener->fid, &address, &size));
  std::printf("%s %s:%d\n", info->domain_attr->name, ::inet_ntoa(address.sin_addr),
              ntohs(address.sin_port));
}
