// libfabric's verbs provider shuns loopback addresses, which are all that a lab's devices have.
#include <netinet/in.h>

#include "base/loopback_alias.hpp"
#include "provider/shim/hidden.hpp"

namespace spindrift::shim {
namespace {

/// This is how librdmacm's rdma_addrinfo begins.
struct RdmaAddressInfo {
  int flags;
  int family;
  int qp_type;
  int port_space;
  socklen_t source_size;
  socklen_t destination_size;
  sockaddr_in* source;
};

using GetAddressInfo = int (*)(const char*, const char*, const void*, RdmaAddressInfo**);

/// Searches as the loader would have for the caller, which may have been loaded with RTLD_LOCAL.
/// After a tail call the caller is not known, and then the usual name must do.
GetAddressInfo find_rdma_getaddrinfo(const void* caller) {
  constexpr const char* name = "rdma_getaddrinfo";
  void* found = ::dlsym(RTLD_NEXT, name);
  Dl_info library{};
  ::dladdr(caller, &library);
  for (const char* path : {library.dli_fname, "librdmacm.so.1"}) {
    if (void* handle = found == nullptr ? ::dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr) {
      found = ::dlsym(handle, name);
      ::dlclose(handle);
    }
  }
  return reinterpret_cast<GetAddressInfo>(found);
}

}  // namespace

// It skips a loopback interface. glibc frees its list as one block, so more can be hung on the end.
SPINDRIFT_HOOK(int, getifaddrs, (ifaddrs * *list)) {
  const int result = real_getifaddrs.get()(list);
  if (result != 0 || *list == nullptr || hooks() == nullptr ||
      !is_in_libfabric(__builtin_return_address(0))) {
    return result;
  }
  ifaddrs* last = *list;
  while (last->ifa_next != nullptr) last = last->ifa_next;
  last->ifa_next = hooks()->device_interfaces();
  return 0;
}

// It drops the port of a source address that is 127.0.0.1, so its server would listen on a random
// one. The hook has no default version, so dlsym does not find it in a program without librdmacm.
__asm__(".symver versioned_rdma_getaddrinfo, rdma_getaddrinfo@RDMACM_1.0");
SPINDRIFT_EXPORT(int, versioned_rdma_getaddrinfo,
                 (const char* node, const char* service, const void* hints,
                  RdmaAddressInfo** info)) {
  const void* caller = __builtin_return_address(0);
  const GetAddressInfo real = find_rdma_getaddrinfo(caller);
  if (real == nullptr) {
    errno = ENOSYS;
    return -1;
  }
  const int result = real(node, service, hints, info);
  if (result != 0 || hooks() == nullptr || (*info)->source_size < sizeof(sockaddr_in))
    return result;
  sockaddr_in& source = *(*info)->source;
  if (source.sin_family == AF_INET && source.sin_addr.s_addr == htonl(INADDR_LOOPBACK) &&
      source.sin_port != 0 && is_in_libfabric(caller)) {
    source.sin_addr.s_addr = htonl(loopback_alias);
  }
  return 0;
}

}  // namespace spindrift::shim
