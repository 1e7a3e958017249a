#include "net/dpdk/tap.hpp"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <tuple>

#include "os/error.hpp"

namespace spindrift::dpdk {

Tap::Tap(const std::string& name)
    : file_(os::check(::open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC), "/dev/net/tun")) {
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  os::check(::ioctl(file_.get(), TUNSETIFF, &request), ("cannot make " + name).c_str());
  // We need whole frames with their checksums, whatever the TAP's last user has set.
  ::ioctl(file_.get(), TUNSETOFFLOAD, 0);
  set_carrier(false);
}

void Tap::set_carrier(bool has_carrier) const {
  const int flag = has_carrier ? 1 : 0;
  ::ioctl(file_.get(), TUNSETCARRIER, &flag);
}

void Tap::give(wire::ByteView frame) const {
  std::ignore = ::write(file_.get(), frame.data(), frame.size());
}

std::size_t Tap::take(std::span<std::uint8_t> into) const {
  return static_cast<std::size_t>(
      std::max<ssize_t>(::read(file_.get(), into.data(), into.size()), 0));
}

}  // namespace spindrift::dpdk
