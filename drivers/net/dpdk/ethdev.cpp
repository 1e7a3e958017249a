#include "net/dpdk/ethdev.hpp"

#include <fmt/format.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>

#include "net/dpdk/eal.hpp"
#include "net/dpdk/interrupt_thread.hpp"

namespace spindrift::dpdk {
namespace {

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

rte_eth_link link_of(std::uint16_t id) {
  rte_eth_link link{};
  return rte_eth_link_get_nowait(id, &link) == 0 ? link : rte_eth_link{};
}

}  // namespace

std::vector<std::uint16_t> Ethdev::all() {
  std::vector<std::uint16_t> ids;
  for (std::uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS;
       id = rte_eth_find_next(id + 1))
    ids.push_back(id);
  return ids;
}

Ethdev::Offer Ethdev::offer_of(std::uint16_t id) {
  const rte_eth_dev_info offered = about(id);
  // This driver claims two queues, even for the chips that have one.
  const bool has_one_queue = std::string_view{offered.driver_name} == "net_e1000_em";
  const int node = rte_eth_dev_socket_id(id);
  return {offered.driver_name,
          has_one_queue ? std::uint16_t{1} : std::min(offered.max_rx_queues, offered.max_tx_queues),
          static_cast<std::uint16_t>(std::min<std::uint32_t>(
              offered.max_mtu, offered.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN)),
          node >= 0 ? std::optional{node} : std::nullopt,
          bus_of(rte_dev_name(offered.device)) == Bus::virtual_device,
          copies_frames(offered) ? MbufPool::Layout::dense : MbufPool::Layout::for_any_port};
}

std::uint16_t Ethdev::find(const std::string& device) {
  const std::size_t arguments = device.find(',');
  // Only a representor's arguments say which of a device's ports is meant.
  const bool is_representor = device.find("representor=") != std::string::npos;
  const std::string name = is_representor ? device : device.substr(0, arguments);
  rte_dev_iterator ports{};
  if (rte_eth_iterator_init(&ports, name.c_str()) == 0) {
    if (const std::uint16_t id = rte_eth_iterator_next(&ports); id != RTE_MAX_ETHPORTS) {
      rte_eth_iterator_cleanup(&ports);
      return id;
    }
  }
  throw std::runtime_error(fmt::format("DPDK has no port for {}", device.substr(0, arguments)));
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
  rte_eth_conf wanted{};
  wanted.rxmode.mtu = setup.mtu.value_or(0);
  wanted.txmode.offloads = offered.tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
  if (wanted.txmode.offloads != 0) checksum_ = wire::Checksum::left_to_port;
  if (const auto hash = offered.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
      hash != 0 && queues_ > 1) {
    wanted.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    wanted.rx_adv_conf.rss_conf.rss_hf = hash;
  }
  check(rte_eth_dev_configure(id, queues_, queues_, &wanted), "cannot configure the port");

  std::uint16_t receiving = setup.descriptors;
  std::uint16_t sending = setup.descriptors;
  check(rte_eth_dev_adjust_nb_rx_tx_desc(id, &receiving, &sending),
        "cannot size the port's queues");
  const auto socket = static_cast<unsigned>(pool.mempool()->socket_id);
  for (std::uint16_t queue = 0; queue < queues_; ++queue) {
    check(rte_eth_rx_queue_setup(id, queue, receiving, socket, nullptr, pool.mempool()),
          "cannot set up the port's receive queue");
    check(rte_eth_tx_queue_setup(id, queue, sending, socket, nullptr),
          "cannot set up the port's transmit queue");
  }
  // Starting would otherwise switch promiscuous mode off, even on an interface that we share.
  if (setup.is_promiscuous) rte_eth_promiscuous_enable(id);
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
