#include "abi/route_check.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cerrno>

#include "abi/capabilities.hpp"
#include "base/mistake.hpp"

namespace spindrift::abi {
namespace {

constexpr Gid no_gid{};
constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

bool is_ipv4(const Gid& gid) {
  return std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), gid.begin());
}

const char* family_of(const Gid& gid) { return is_ipv4(gid) ? "IPv4" : "IPv6"; }

std::string text_of(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(is_ipv4(gid) ? AF_INET : AF_INET6, &gid[is_ipv4(gid) ? ipv4_prefix.size() : 0],
                     text.data(), text.size());
}

std::string advice_for(const Gid& peer, const GidAt& gid_at) {
  if (gid_at(0) == no_gid) return "the device has no address, so give its interface one";
  if (peer == no_gid) return "the peer's GID is all zeros, so have both ends use GID index 0";
  for (int index = 0; index < gid_table_size; ++index) {
    const Gid own = gid_at(index);
    if (own != no_gid && is_ipv4(own) == is_ipv4(peer))
      return concatenate("use GID index ", index, ", which is ", text_of(own));
  }
  return concatenate("the device has no ", family_of(peer), " address, so have the peer use its ",
                     family_of(gid_at(0)), " GID");
}

}  // namespace

void check_route(const ibv_ah_attr& route, const GidAt& gid_at) {
  if (route.is_global == 0) {
    fail_because(EINVAL, "the address has only the LID ", route.dlid,
                 ", and RoCE needs a GID; set is_global, grh.dgid and grh.sgid_index. Many "
                 "programs have an option for the GID index, such as -g 0 or -x 0");
  }
  if (route.port_num != 1) {
    fail_because(EINVAL, "the address has port_num ", route.port_num,
                 "; expected 1, the device's only port");
  }
  const std::uint8_t index = route.grh.sgid_index;
  const Gid own = gid_at(index);
  const Gid peer = std::to_array(route.grh.dgid.raw);
  if (index >= gid_table_size) {
    fail_because(EINVAL, "GID index ", index, " is past the table, which ends at ",
                 gid_table_size - 1, "; ", advice_for(peer, gid_at));
  }
  if (own == no_gid)
    fail_because(EINVAL, "GID index ", index, " is empty; ", advice_for(peer, gid_at));
  if (is_ipv4(own) != is_ipv4(peer)) {
    fail_because(EINVAL, "GID index ", index, " is the ", family_of(own), " address ", text_of(own),
                 ", and cannot reach the ", family_of(peer), " address ", text_of(peer), "; ",
                 advice_for(peer, gid_at));
  }
}

}  // namespace spindrift::abi
