#include "net/dpdk/pmd_port.hpp"

#include <fmt/format.h>
#include <rte_ethdev.h>
#include <rte_version.h>

#include <algorithm>

#include "net/dpdk/eal.hpp"
#include "net/dpdk/flow_steering.hpp"

namespace spindrift::dpdk {
namespace {

constexpr std::size_t link_overhead = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN;
constexpr int kernel_burst = 32;
constexpr Duration tap_interval = 50us;
/// A nap lasts for the time that the port has been idle, divided by this.
constexpr int nap_divisor = 8;
constexpr Duration max_nap = 1ms;

Ethdev::Setup setup_for(const Ethdev::Offer& offer, const PmdPort::Plan& plan) {
  Ethdev::Setup setup{.queues = offer.queues_for(plan.cores)};
  // memif refuses any MTU above 1500, and carries frames of any size.
  if (offer.driver == "net_memif") return setup;
  if (plan.mtu > offer.mtu) {
    throw std::runtime_error(fmt::format("`mtu` is {}, and {} of {} takes at most {}", plan.mtu,
                                         offer.driver, rte_version(), offer.mtu));
  }
  setup.mtu = plan.mtu;
  return setup;
}

}  // namespace

MbufPool::Shape PmdPort::Plan::pool(MbufPool::Layout layout) const {
  const bool grows = layout == MbufPool::Layout::dense;
  return {buffers_for(buffer_limits(grows), cores, cores,
                      std::size_t{2} * Ethdev::usual_descriptors, room_for_tenants(grows, tenants)),
          mtu + link_overhead, layout};
}

PmdPort::PmdPort(const Plan& plan) : PmdPort(plan, Ethdev::find(plan.device)) {}

PmdPort::PmdPort(const Plan& plan, std::uint16_t id)
    : mtu_(plan.mtu),
      node_(Ethdev::offer_of(id).numa_node),
      pool_(plan.pool(Ethdev::offer_of(id).layout), node_),
      port_(id, pool_, setup_for(Ethdev::offer_of(id), plan)),
      tap_(plan.interface) {
  port_.start();
  is_steered_ = port_.queues() > 1 && steer_by_source_port(id, port_.queues());
  // Neighbour discovery and RoCE's groups both need multicast, and the kernel does not tell a TAP
  // which groups it has joined.
  if (rte_eth_allmulticast_enable(id) != 0) rte_eth_promiscuous_enable(id);
  for (std::uint16_t core = 0; core < port_.queues(); ++core)
    cores_.emplace_back(port_, core, tap_);
  netlink::bring_up(plan.interface, port_.mac(), plan.mtu, plan.addresses);
  PmdPort::check_carrier();
}

std::vector<net::DriverQueue*> PmdPort::driver_queues() { return pointers_to(cores_); }

std::string PmdPort::description() const {
  std::string text = Ethdev::offer_of(port_.id()).driver;
  if (node_) text += fmt::format(", NUMA node {}", *node_);
  if (port_.checksum() == wire::Checksum::left_to_port) text += ", checksum offload";
  if (port_.has_rss()) text += ", RSS";
  if (is_steered_) text += ", flow steering";
  return text;
}

std::vector<int> PmdPort::descriptors(wire::CoreIndex core) const {
  return core == 0 ? std::vector{tap_.descriptor()} : std::vector<int>{};
}

std::size_t PmdPort::SortingQueue::receive(std::span<wire::Packet> frames) {
  std::size_t kept = 0;
  for (wire::Packet& slot : frames.first(EthdevQueue::receive(frames))) {
    wire::Packet frame = std::move(slot);
    if (wire::parse_frame(frame.bytes())) {
      frames[kept++] = std::move(frame);
    } else {
      tap_.give(frame.bytes());
    }
  }
  return kept;
}

bool PmdPort::pump(wire::CoreIndex core, Instant now) {
  if (core >= cores_.size()) return false;
  SortingQueue& queues = cores_[core];
  // They may all have been the kernel's frames, with more behind them.
  bool worked = queues.has_received();
  if (queues.has_sent() || worked) queues.last_busy = now;
  if (core != 0) return worked;
  if (now >= next_tap_read_) {
    next_tap_read_ = now + tap_interval;
    worked |= send_for_kernel();
  }
  return worked;
}

Instant PmdPort::before_sleep(wire::CoreIndex core, Instant now) {
  if (core >= cores_.size()) return never;
  return now + std::min((now - cores_[core].last_busy) / nap_divisor, max_nap);
}

bool PmdPort::send_for_kernel() {
  for (int count = 0; count < kernel_burst; ++count) {
    wire::Packet frame = pool_.allocate();
    // A TAP hands over only as much as is asked for, should its MTU have been raised.
    const std::size_t room = mtu_ + link_overhead;
    const std::size_t size = frame ? tap_.take({frame.data(), room}) : 0;
    if (size == 0) return count > 0;
    if (size >= room) continue;
    frame.append(size);
    cores_.front().transmit({&frame, 1});
  }
  return true;
}

void PmdPort::check_carrier() {
  const bool has_carrier = port_.has_carrier();
  if (std::exchange(has_carrier_, has_carrier) != has_carrier) tap_.set_carrier(has_carrier);
}

}  // namespace spindrift::dpdk
