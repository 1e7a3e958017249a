// A stand-in for DPDK's drivers of adapters that no emulator has. Preloaded, it dresses DPDK's
// af_packet on eth0 up as the driver STAND_IN_DRIVER of the device STAND_IN_DEVICE, and enforces
// what that driver's source and guide demand. The rest of DPDK is real. It probes no PCI device.
#include <dlfcn.h>
#include <pthread.h>
#include <rte_ethdev.h>
#include <rte_hypervisor.h>
#include <rte_version.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr const char* carrier = "net_af_packet0";
constexpr std::uint16_t max_queues = 4;
constexpr std::uint16_t max_mtu = 4240;

std::uint16_t adapters_mtu = RTE_ETHER_MTU;
bool has_started = false;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}
std::string_view driver() { return variable("STAND_IN_DRIVER"); }
std::string_view device() { return variable("STAND_IN_DEVICE"); }

template <class Function>
Function* in_dpdk(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

std::uint16_t drop_long_frames(std::uint16_t /*port*/, std::uint16_t /*queue*/, rte_mbuf** frames,
                               std::uint16_t count, std::uint16_t /*room*/, void* /*argument*/) {
  std::uint32_t longest = adapters_mtu + RTE_ETHER_HDR_LEN;
  if (driver() == "net_gve" && RTE_VERSION < RTE_VERSION_NUM(24, 11, 0, 0))
    longest = std::min(longest, 4094U);
  std::uint16_t kept = 0;
  for (std::uint16_t index = 0; index < count; ++index) {
    if (frames[index]->pkt_len <= longest) {
      frames[kept++] = frames[index];
    } else {
      rte_pktmbuf_free(frames[index]);
    }
  }
  return kept;
}

}  // namespace

// The parameters have the names that DPDK's headers give them.
#pragma GCC visibility push(default)

rte_hypervisor rte_hypervisor_get() {
  return driver() == "net_netvsc" ? RTE_HYPERVISOR_HYPERV : RTE_HYPERVISOR_NONE;
}

int rte_eal_init(int argc, char** argv) {
  static std::vector<std::string> words;
  for (const std::string& word : std::vector<std::string>{argv, argv + argc}) {
    if (!word.starts_with("--allow=")) {
      if (word != "--no-pci") words.emplace_back(word);
      continue;
    }
    std::fprintf(stderr, "stand-in: %s\n", word.c_str());
    if (device().empty() || !word.ends_with(device())) continue;
    words.push_back(std::string{"--vdev="} + carrier + ",iface=eth0,blocksz=69632,framesz=4352," +
                    "qpairs=" + std::string{variable("STAND_IN_QUEUES")});
  }
  words.insert(words.end(), {"--no-pci", "--allow=auxiliary:"});
  std::vector<char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  return in_dpdk<decltype(rte_eal_init)>(__func__)(static_cast<int>(arguments.size()),
                                                   arguments.data());
}

const char* rte_dev_name(const rte_device* dev) {
  const char* name = in_dpdk<decltype(rte_dev_name)>(__func__)(dev);
  return name == std::string_view{carrier} ? device().data() : name;
}

/// Only a PCI address is passed off as the carrier's name, so other buses get DPDK's own refusal.
int rte_eth_iterator_init(rte_dev_iterator* iter, const char* devargs) {
  const bool is_ours = devargs == device() && std::ranges::count(device(), ':') == 2;
  return in_dpdk<decltype(rte_eth_iterator_init)>(__func__)(iter, is_ours ? carrier : devargs);
}

int rte_eth_dev_info_get(std::uint16_t port_id, rte_eth_dev_info* dev_info) {
  const int result = in_dpdk<decltype(rte_eth_dev_info_get)>(__func__)(port_id, dev_info);
  dev_info->driver_name = driver().data();
  dev_info->max_rx_queues = dev_info->max_tx_queues = max_queues;
  dev_info->max_mtu = max_mtu;
  dev_info->max_rx_pktlen = max_mtu + RTE_ETHER_HDR_LEN;
  return result;
}

int rte_eth_dev_configure(std::uint16_t port_id, std::uint16_t nb_rx_queue,
                          std::uint16_t nb_tx_queue, const rte_eth_conf* eth_conf) {
  const bool is_mana = driver() == "net_mana" || driver() == "net_netvsc";
  if (is_mana && (nb_rx_queue != nb_tx_queue || !std::has_single_bit(nb_rx_queue))) return -EINVAL;
  // ENA, gVNIC and NetVSC take no notice of the MTU here.
  if (driver() == "net_mlx5") adapters_mtu = static_cast<std::uint16_t>(eth_conf->rxmode.mtu);
  return in_dpdk<decltype(rte_eth_dev_configure)>(__func__)(port_id, nb_rx_queue, nb_tx_queue,
                                                            eth_conf);
}

int rte_eth_dev_set_mtu(std::uint16_t /*port_id*/, std::uint16_t mtu) {
  if (driver() == "net_mana") return -ENOTSUP;
  if (has_started) return -EBUSY;
  adapters_mtu = mtu;
  return 0;
}

int rte_eth_dev_start(std::uint16_t port_id) {
  has_started = true;
  rte_eth_dev_info about{};
  if (const int error = rte_eth_dev_info_get(port_id, &about)) return error;
  for (std::uint16_t queue = 0; queue < about.nb_rx_queues; ++queue)
    rte_eth_add_rx_callback(port_id, queue, drop_long_frames, nullptr);
  return in_dpdk<decltype(rte_eth_dev_start)>(__func__)(port_id);
}

/// Adapters ask their firmware or the kernel for this, which a polling core must not wait for.
int rte_eth_link_get_nowait(std::uint16_t port_id, rte_eth_link* link) {
  std::array<char, 16> thread{};
  ::pthread_getname_np(::pthread_self(), thread.data(), thread.size());
  if (std::string_view{thread.data()}.starts_with("core-")) std::abort();
  return in_dpdk<decltype(rte_eth_link_get_nowait)>(__func__)(port_id, link);
}

#pragma GCC visibility pop
