#include "net/raw_socket/raw_socket_port.hpp"

#include <fmt/format.h>
#include <rte_mempool.h>

#include <algorithm>

#include "net/af_packet/packet_port.hpp"
#include "net/af_xdp/xdp_port.hpp"
#include "net/raw_socket/xdp_queue.hpp"
#include "netlink/sockets.hpp"
#include "os/log.hpp"
#include "os/process.hpp"
#include "wire/sealed.hpp"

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
  return {
      .buffers = buffers_for(buffer_limits(!is_xdp), sending, sending,
                             is_xdp ? 3 * xdp_descriptors : 0, room_for_tenants(!is_xdp, tenants)),
      .layout = is_xdp ? MbufPool::Layout::one_page_each : MbufPool::Layout::dense};
}

std::size_t RawSocketPort::Plan::megabytes() const {
  const std::size_t only_receiving = queues() - std::min(cores, queues());
  return pool().megabytes() + only_receiving * xdp_receiving_pool.megabytes();
}

RawSocketPort::RawSocketPort(const Plan& plan)
    : plan_(plan), queue_count_(plan.queues()), pool_(plan.pool()) {
  while (cores_.size() < std::min(plan.cores, queue_count_)) cores_.emplace_back(pool_);
  Queues queues = open();
  for (std::size_t core = 0; core < cores_.size(); ++core)
    cores_[core].queues = std::move(queues[core]);
}

RawSocketPort::Queues RawSocketPort::open() {
  const bool is_xdp = plan_.driver == SocketDriver::af_xdp;
  const PacketRing ring = is_xdp ? PacketRing{} : PacketRing::max_for(queue_count_);
  // These are the driver's own, one for each queue.
  const std::vector<int> sockets = sockets_opened_by(is_xdp ? AF_XDP : AF_PACKET, [&] {
    port_ =
        is_xdp ? open_xdp_port(plan_.interface, queue_count_, plan_.cores, pool_, plan_.xdp_program)
               : open_packet_port(plan_.interface, queue_count_, ring, pool_);
  });
  if (sockets.size() != port_->queues())
    throw std::runtime_error("cannot find the driver's sockets");
  if (is_xdp) {
    xdp_link_ = tie_xdp_program_to_process(plan_.interface);
    port_->start();
  } else {
    start_packet_port(*port_, sockets);
  }
  const auto count = static_cast<std::uint16_t>(cores_.size());
  Queues queues;
  for (std::uint16_t core = 0; core < count; ++core) {
    if (is_xdp) {
      queues.push_back(std::make_unique<XdpQueue>(*port_, core, count, sockets[core]));
    } else {
      queues.push_back(std::make_unique<PacketQueue>(*port_, core, sockets[core], ring));
    }
    for (const std::uint16_t queue : queues.back()->numbers())
      cores_[core].watches.emplace_back(cores_[core].poller, os::duplicate(sockets[queue]), 0);
  }
  return queues;
}

void RawSocketPort::close(engine::ControlPlane& control) {
  for (std::size_t core = 0; core < cores_.size(); ++core) {
    std::unique_ptr<SocketQueue> old;
    control.call(static_cast<wire::CoreIndex>(core), [&] { old.swap(cores_[core].queues); });
    cores_[core].watches.clear();
  }
  xdp_link_ = {};
  port_.reset();
}

/// The kernel unbinds a socket for good when its interface goes, so the driver has to start anew.
void RawSocketPort::reopen(std::uint32_t interface, engine::ControlPlane& control) {
  const auto found = netlink::find_interface(netlink::name_of(interface));
  if (!found) return;  // The news of that is on its way.
  plan_.interface = *found;
  if (!found->is_ethernet) throw std::runtime_error("it is no longer Ethernet");
  if (plan_.queues() != queue_count_) throw std::runtime_error("it has another number of queues");
  // DPDK's AF_XDP driver never gives back the buffers that were in the kernel's rings.
  if (!pool_.grows() && 2 * rte_mempool_avail_count(pool_.mempool()) < pool_.mempool()->size)
    throw std::runtime_error("too many buffers went with its predecessors");
  Queues queues = open();
  for (std::size_t core = 0; core < cores_.size(); ++core)
    control.call(static_cast<wire::CoreIndex>(core),
                 [&] { queues[core].swap(cores_[core].queues); });
}

std::vector<net::DriverQueue*> RawSocketPort::driver_queues() { return pointers_to(cores_); }

std::uint16_t RawSocketPort::frame_limit() const {
  return plan_.driver == SocketDriver::af_xdp ? xdp_frame_limit : packet_frame_limit;
}

std::optional<BitRate> RawSocketPort::rate() const {
  return netlink::speed_of(netlink::name_of(plan_.interface.index));
}

netlink::PauseReader RawSocketPort::pause_reader() const {
  return netlink::pause_reader_of(netlink::name_of(plan_.interface.index));
}

std::string RawSocketPort::description() const {
  return plan_.driver == SocketDriver::af_xdp ? "af_xdp" : "af_packet";
}

std::optional<net::Trouble> RawSocketPort::follow(const netlink::Attachment& attachment,
                                                  engine::ControlPlane& control) {
  hold_roce_port(attachment);
  receive_strays(attachment, control);
  if (attachment.interface != plan_.interface.index || attachment.incarnation != incarnation_)
    close(control);
  incarnation_ = attachment.incarnation;
  if (port_ || attachment.interface == 0 || !attachment.is_running) return {};
  try {
    reopen(attachment.interface, control);
    return {};
  } catch (const std::runtime_error& error) {
    close(control);
    return net::Trouble{fmt::format("{} is back, but {} cannot serve it: {}", plan_.interface.name,
                                    description(), error.what()),
                        "start the engine again, or use the driver socket"};
  } catch (...) {
    close(control);
    throw;
  }
}

void RawSocketPort::receive_strays(const netlink::Attachment& attachment,
                                   engine::ControlPlane& control) {
  Core& first = cores_.front();
  std::unique_ptr<StrayReceiver> strays;
  try {
    if (!attachment.siblings.empty()) {
      strays = std::make_unique<StrayReceiver>(attachment, frame_limit() + wire::sealing_overhead,
                                               pool_, first.poller);
    }
  } catch (const std::system_error& error) {
    os::log(plan_.interface.name + ": " + error.what());
  }
  control.call(0, [&] { strays.swap(first.strays); });
}

void RawSocketPort::hold_roce_port(const netlink::Attachment& attachment) {
  std::vector<os::Descriptor> held;
  bool is_taken = false;
  for (const netlink::ServedAddress& each : attachment.addresses) {
    try {
      held.push_back(netlink::hold_roce_port(each.address.ip, each.scope));
    } catch (const std::system_error& error) {
      // Whoever holds the UDP port keeps the kernel quiet just as well.
      if (!std::exchange(is_taken, true) && !is_roce_port_taken_)
        os::log(std::string{error.what()} + "; Soft-RoCE must not be on the same interface");
    }
  }
  is_roce_port_taken_ = is_taken;
  roce_port_ = std::move(held);
}

std::vector<int> RawSocketPort::descriptors(wire::CoreIndex core) const {
  if (core >= cores_.size()) return {};
  return {cores_[core].poller.descriptor().get()};
}

Instant RawSocketPort::before_sleep(wire::CoreIndex core, Instant now) {
  constexpr Duration retry_interval = 100us;
  if (core >= cores_.size()) return never;
  Core& own = cores_[core];
  if (own.strays && own.strays->before_sleep()) return now;
  if (!own.queues || (!own.queues->has_sent() && !own.is_stuck)) return never;
  own.is_stuck = !own.queues->flush();
  return own.is_stuck ? now + retry_interval : never;
}

}  // namespace spindrift::dpdk
