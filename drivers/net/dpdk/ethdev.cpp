#include "net/dpdk/ethdev.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <rte_version.h>

#include <bit>
#include <string_view>

#include "net/dpdk/adapters.hpp"
#include "net/dpdk/eal.hpp"
#include "net/dpdk/interrupt_thread.hpp"

namespace spindrift::dpdk {
namespace {

using namespace std::string_view_literals;

rte_eth_dev_info about(std::uint16_t id) {
  rte_eth_dev_info offered{};
  check(rte_eth_dev_info_get(id, &offered), "cannot query the port");
  return offered;
}

bool copies_frames(const rte_eth_dev_info& offered) {
  const std::string_view driver = offered.driver_name;
  const rte_devargs* given = rte_dev_devargs(offered.device);
  const std::string_view arguments = given != nullptr && given->args != nullptr ? given->args : "";
  return driver == "net_af_packet" ||
         (driver == "net_memif" && arguments.find("zero-copy") == std::string_view::npos);
}

MbufPool::Layout layout_for(const rte_eth_dev_info& offered) {
  if (copies_frames(offered)) return MbufPool::Layout::dense;
  const bool is_pci = bus_of(rte_dev_name(offered.device)) == Bus::pci;
  return is_pci && rte_eal_has_hugepages() == 0 ? MbufPool::Layout::one_mapping
                                                : MbufPool::Layout::for_any_port;
}

std::uint16_t max_mtu_of(const rte_eth_dev_info& offered) {
  constexpr std::uint32_t overhead = RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
  // A driver that names no largest MTU leaves it to follow from its largest frame.
  const bool is_named = offered.max_mtu != UINT16_MAX && offered.max_mtu < offered.max_rx_pktlen;
  std::uint32_t mtu = is_named ? offered.max_mtu : offered.max_rx_pktlen - overhead;
  // Before 24.11 this driver puts a frame in 4 KiB, after two bytes of padding, and cannot chain.
  if (RTE_VERSION < RTE_VERSION_NUM(24, 11, 0, 0) && offered.driver_name == "net_gve"sv)
    mtu = std::min<std::uint32_t>(mtu, 4096 - 2 - RTE_ETHER_HDR_LEN - RTE_VLAN_HLEN);
  return static_cast<std::uint16_t>(std::min<std::uint32_t>(mtu, offered.max_mtu));
}

rte_eth_link link_of(std::uint16_t id) {
  rte_eth_link link{};
  return rte_eth_link_get_nowait(id, &link) == 0 ? link : rte_eth_link{};
}

/// DPDK's iterator knows a PCI address however it is spelt, and picks among representors.
std::optional<std::uint16_t> find_by_iterator(const std::string& device) {
  // Only a representor's arguments say which of a device's ports is meant.
  const bool is_representor = device.find("representor=") != std::string::npos;
  const std::string name = is_representor ? device : bare_name_of(device);
  rte_dev_iterator ports{};
  if (rte_eth_iterator_init(&ports, name.c_str()) != 0) return {};
  const std::uint16_t id = rte_eth_iterator_next(&ports);
  if (id == RTE_MAX_ETHPORTS) return {};
  rte_eth_iterator_cleanup(&ports);
  return id;
}

std::optional<std::uint16_t> find_by_name(const std::string& device) {
  for (const std::uint16_t id : Ethdev::all()) {
    if (sysfs_directory_of(device).filename() == rte_dev_name(about(id).device)) return id;
  }
  return {};
}

}  // namespace

std::vector<std::uint16_t> Ethdev::all() {
  std::vector<std::uint16_t> ids;
  std::uint16_t id = 0;
  while ((id = static_cast<std::uint16_t>(rte_eth_find_next_owned_by(id, RTE_ETH_DEV_NO_OWNER))) <
         RTE_MAX_ETHPORTS)
    ids.push_back(id++);
  return ids;
}

Ethdev::Offer Ethdev::offer_of(std::uint16_t id) {
  const rte_eth_dev_info offered = about(id);
  // This driver claims two queues, even for the chips that have one.
  const bool has_one_queue = offered.driver_name == "net_e1000_em"sv;
  const int node = rte_eth_dev_socket_id(id);
  return {offered.driver_name,
          has_one_queue ? std::uint16_t{1} : std::min(offered.max_rx_queues, offered.max_tx_queues),
          max_mtu_of(offered),
          node >= 0 ? std::optional{node} : std::nullopt,
          bus_of(rte_dev_name(offered.device)) == Bus::virtual_device,
          layout_for(offered)};
}

std::uint16_t Ethdev::Offer::queues_for(std::uint16_t cores) const {
  const std::uint16_t most = std::min(cores, queues);
  // MANA takes only a power of two, and NetVSC passes the number on to it.
  return driver == "net_mana" || driver == "net_netvsc" ? std::bit_floor(most) : most;
}

std::uint16_t Ethdev::find(const std::string& device) {
  // The iterator refuses the other buses.
  const bool can_iterate = bus_of(device) == Bus::pci || bus_of(device) == Bus::virtual_device;
  if (const auto id = can_iterate ? find_by_iterator(device) : find_by_name(device)) return *id;
  const std::vector<std::string> missing = driver_packages_for(device).missing;
  throw std::runtime_error(
      fmt::format("DPDK has no port for {}{}{}", device.substr(0, device.find(',')),
                  missing.empty() ? "" : "; its driver may be among those not installed: ",
                  fmt::join(missing, ", ")));
}

std::uint16_t Ethdev::create(const std::string& driver, const std::string& arguments) {
  static int devices = 0;
  const std::string name = fmt::format("{}_spindrift{}", driver, devices++);
  if (rte_dev_probe(fmt::format("{},{}", name, arguments).c_str()) != 0) {
    throw std::runtime_error(fmt::format("DPDK's {} did not take {}", driver, arguments));
  }
  return find(name);
}

Ethdev::Ethdev(std::uint16_t id, MbufPool& pool, const Setup& setup)
    : handle_(id), pool_(pool), queues_(setup.queues) {
  const rte_eth_dev_info offered = about(id);
  // A driver that shares its adapter with the kernel may register the memory by itself.
  if (const std::span memory = pool.external_memory();
      !memory.empty() &&
      rte_dev_dma_map(offered.device, memory.data(),
                      reinterpret_cast<std::uintptr_t>(memory.data()), memory.size()) != 0 &&
      rte_errno != ENOTSUP) {
    fail("cannot map packet buffers for DMA");
  }
  rte_eth_conf wanted{};
  wanted.rxmode.mtu = setup.mtu.value_or(0);
  wanted.txmode.offloads = offered.tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
  if (wanted.txmode.offloads != 0) checksum_ = wire::Checksum::left_to_port;
  if (const auto hash = offered.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
      hash != 0 && queues_ > 1) {
    wanted.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    wanted.rx_adv_conf.rss_conf.rss_hf = hash;
    has_rss_ = true;
  }
  check(rte_eth_dev_configure(id, queues_, queues_, &wanted), "cannot configure the port");

  std::uint16_t receiving = setup.descriptors;
  std::uint16_t sending = setup.descriptors;
  check(rte_eth_dev_adjust_nb_rx_tx_desc(id, &receiving, &sending),
        "cannot size the port's queues");
  const auto socket = static_cast<unsigned>(pool.mempool()->socket_id);
  for (std::uint16_t queue = 0; queue < queues_; ++queue) {
    const bool is_apart = queue >= queues_ - setup.queues_apart;
    const MbufPool& filled = is_apart ? pools_apart_.emplace_back(setup.pool_apart) : pool;
    check(rte_eth_rx_queue_setup(id, queue, receiving, socket, nullptr, filled.mempool()),
          "cannot set up the port's receive queue");
    check(rte_eth_tx_queue_setup(id, queue, sending, socket, nullptr),
          "cannot set up the port's transmit queue");
  }
  if (setup.mtu) set_mtu(*setup.mtu);
  // Starting would otherwise switch promiscuous mode off, even on an interface that we share.
  if (setup.is_promiscuous) rte_eth_promiscuous_enable(id);
}

/// Configuring only stores the MTU. ENA, gVNIC and NetVSC tell it to the adapter in this call
/// alone.
void Ethdev::set_mtu(std::uint16_t mtu) const {
  // These would change the kernel's interface, and never change it back.
  const std::string_view driver = about(id()).driver_name;
  if (driver == "net_af_packet" || driver == "net_af_xdp") return;
  if (const int result = rte_eth_dev_set_mtu(id(), mtu); result != -ENOTSUP)
    check(result, fmt::format("cannot give the port an MTU of {}", mtu));
}

void Ethdev::start() const { check(rte_eth_dev_start(id()), "cannot start the port"); }

wire::MacAddress Ethdev::mac() const {
  rte_ether_addr mac{};
  check(rte_eth_macaddr_get(id(), &mac), "cannot read the port's MAC address");
  return std::to_array(mac.addr_bytes);
}

std::vector<std::string> Ethdev::names_of_statistics() const {
  std::vector<rte_eth_xstat_name> found(std::max(rte_eth_xstats_get_names(id(), nullptr, 0), 0));
  rte_eth_xstats_get_names(id(), found.data(), static_cast<unsigned>(found.size()));
  std::vector<std::string> names(found.size());
  std::ranges::transform(found, names.begin(), &rte_eth_xstat_name::name);
  return names;
}

std::vector<std::uint64_t> Ethdev::statistics() const {
  std::vector<rte_eth_xstat> found(std::max(rte_eth_xstats_get(id(), nullptr, 0), 0));
  if (rte_eth_xstats_get(id(), found.data(), static_cast<unsigned>(found.size())) !=
      std::ssize(found))
    return {};
  std::vector<std::uint64_t> values(found.size());
  std::ranges::transform(found, values.begin(), &rte_eth_xstat::value);
  return values;
}

bool Ethdev::has_carrier() const { return link_of(id()).link_status == RTE_ETH_LINK_UP; }

std::optional<BitRate> Ethdev::rate() const {
  const std::uint32_t speed = link_of(id()).link_speed;
  if (speed == RTE_ETH_SPEED_NUM_NONE || speed == RTE_ETH_SPEED_NUM_UNKNOWN) return {};
  return BitRate{speed * 1e6};
}

Ethdev::Handle::Handle(std::uint16_t port)
    : id(port), is_memif(std::string_view{about(port).driver_name} == "net_memif") {}

Ethdev::Handle::~Handle() {
  if (is_memif) retire_interrupt_thread();
  rte_eth_dev_stop(id);
  rte_eth_dev_close(id);
}

}  // namespace spindrift::dpdk
