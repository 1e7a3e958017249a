// Preloaded, this makes a veth's receive queues look like the combined channels of an adapter.
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

extern "C" [[gnu::visibility("default")]] int ioctl(int descriptor, unsigned long request,
                                                    void* argument) {
  const auto result = static_cast<int>(::syscall(SYS_ioctl, descriptor, request, argument));
  if (request != SIOCETHTOOL) return result;
  auto* channels = reinterpret_cast<ethtool_channels*>(static_cast<ifreq*>(argument)->ifr_data);
  if (channels->cmd == ETHTOOL_GCHANNELS) {
    channels->max_combined = std::exchange(channels->max_rx, 0);
    channels->combined_count = std::exchange(channels->rx_count, 0);
  }
  return result;
}
