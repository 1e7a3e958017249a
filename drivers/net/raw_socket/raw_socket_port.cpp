#include "net/raw_socket/raw_socket_port.hpp"

#include <algorithm>

#include "net/af_packet/packet_port.hpp"
#include "net/af_xdp/xdp_port.hpp"
#include "net/raw_socket/xdp_queue.hpp"
#include "netlink/sockets.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace spindrift::dpdk {
namespace {

/// DPDK's drivers do not say which sockets are theirs, so this searches the open descriptors.
std::vector<int> sockets_of(int family) {
  std::vector<int> sockets = os::open_descriptors();
  std::erase_if(sockets, [family](int descriptor) {
    int domain = 0;
    socklen_t size = sizeof domain;
    return ::getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &domain, &size) != 0 || domain != family;
  });
  return sockets;
}

std::vector<int> sockets_opened_by(int family, auto&& action) {
  const std::vector<int> before = sockets_of(family);
  action();
  std::vector<int> added;
  std::ranges::set_difference(sockets_of(family), before, std::back_inserter(added));
  return added;
}

}  // namespace

std::uint16_t RawSocketPort::Plan::queues() const {
  // An AF_XDP socket hears only one of the adapter's queues, and RSS uses them all.
  return driver == SocketDriver::af_xdp ? netlink::channels_of(interface.name) : cores;
}

MbufPool::Shape RawSocketPort::Plan::pool() const {
  const bool is_xdp = driver == SocketDriver::af_xdp;
  const std::uint16_t sending = std::min(cores, queues());
  return {.buffers = buffers_for(buffer_limits(!is_xdp), sending, sending,
                                 is_xdp ? 3 * xdp_descriptors : 0, tenants),
          .layout = is_xdp ? MbufPool::Layout::one_page_each : MbufPool::Layout::dense};
}

std::size_t RawSocketPort::Plan::megabytes() const {
  const std::size_t only_receiving = queues() - std::min(cores, queues());
  return pool().megabytes() + only_receiving * xdp_receiving_pool.megabytes();
}

RawSocketPort::RawSocketPort(const Plan& plan)
    : interface_(plan.interface.index), driver_(plan.driver), pool_(plan.pool()) {
  const bool is_xdp = driver_ == SocketDriver::af_xdp;
  const PacketRing ring = is_xdp ? PacketRing{} : PacketRing::max_for(plan.queues());
  sockets_ = sockets_opened_by(is_xdp ? AF_XDP : AF_PACKET, [&] {
    port_ = is_xdp
                ? open_xdp_port(plan.interface, plan.queues(), plan.cores, pool_, plan.xdp_program)
                : open_packet_port(plan.interface, plan.queues(), ring, pool_);
  });
  if (sockets_.size() != port_->queues())
    throw std::runtime_error("cannot find the driver's sockets");
  if (is_xdp) {
    xdp_link_ = tie_xdp_program_to_process(plan.interface);
    port_->start();
  } else {
    start_packet_port(*port_, sockets_);
  }
  const std::uint16_t count = std::min(plan.cores, port_->queues());
  for (std::uint16_t core = 0; core < count; ++core) {
    if (is_xdp) {
      cores_.push_back({std::make_unique<XdpQueue>(*port_, core, count, sockets_[core])});
    } else {
      cores_.push_back({std::make_unique<PacketQueue>(*port_, core, sockets_[core], ring)});
    }
  }
}

std::vector<net::DriverQueue*> RawSocketPort::driver_queues() {
  std::vector<net::DriverQueue*> each;
  each.reserve(cores_.size());
  for (const Core& core : cores_) each.push_back(core.queues.get());
  return each;
}

std::uint16_t RawSocketPort::frame_limit() const {
  return driver_ == SocketDriver::af_xdp ? xdp_frame_limit : packet_frame_limit;
}

std::optional<BitRate> RawSocketPort::rate() const {
  return netlink::speed_of(netlink::name_of(interface_));
}

netlink::PauseReader RawSocketPort::pause_reader() const {
  return netlink::pause_reader_of(netlink::name_of(interface_));
}

std::string RawSocketPort::description() const {
  return driver_ == SocketDriver::af_xdp ? "af_xdp" : "af_packet";
}

void RawSocketPort::follow(const netlink::VlanInterfaces& interfaces,
                           engine::ControlPlane& /*control*/) {
  std::vector<os::Descriptor> held;
  try {
    for (const auto& [vlan, index] : interfaces)
      std::ranges::move(netlink::hold_roce_port(index), std::back_inserter(held));
  } catch (const std::system_error& error) {
    // Whoever holds the UDP port keeps the kernel quiet just as well.
    os::log(std::string{error.what()} + "; Soft-RoCE must not be on the same interface");
  }
  roce_port_ = std::move(held);
}

std::vector<int> RawSocketPort::descriptors(wire::CoreIndex core) const {
  std::vector<int> own;
  if (core >= cores_.size()) return own;
  for (const std::uint16_t queue : cores_[core].queues->numbers()) own.push_back(sockets_[queue]);
  return own;
}

Instant RawSocketPort::before_sleep(wire::CoreIndex core, Instant now) {
  constexpr Duration retry_interval = 100us;
  if (core >= cores_.size()) return never;
  Core& own = cores_[core];
  if (!own.queues->has_sent() && !own.is_stuck) return never;
  own.is_stuck = !own.queues->flush();
  return own.is_stuck ? now + retry_interval : never;
}

}  // namespace spindrift::dpdk
