#include "net/lab/lab_ports.hpp"

#include <fmt/format.h>
#include <rte_eth_ring.h>
#include <rte_mbuf.h>
#include <rte_ring.h>

#include <algorithm>

#include "net/dpdk/eal.hpp"

namespace spindrift::dpdk {
namespace {

rte_ring* create_ring(const std::string& name) {
  rte_ring* ring = rte_ring_create(name.c_str(), LabPorts::frames_per_cable / 2, SOCKET_ID_ANY,
                                   RING_F_SP_ENQ | RING_F_SC_DEQ);
  if (ring == nullptr) fail("cannot create a ring");
  return ring;
}

}  // namespace

void LabPorts::FreeRing::operator()(rte_ring* ring) const { rte_ring_free(ring); }

net::DriverQueue& LabPorts::add_host(const wire::IpAddress& address) {
  static int cables_made = 0;
  const std::string name = fmt::format("lab{}", cables_made++);
  Cable cable{fabric_.add_host(address), {}, {}};
  cable.from_host.reset(create_ring(name + "-tx"));
  cable.to_host.reset(create_ring(name + "-rx"));
  rte_ring* const receive = cable.to_host.get();
  rte_ring* const transmit = cable.from_host.get();
  const int id = rte_eth_from_rings(name.c_str(), &receive, 1, &transmit, 1, rte_socket_id());
  if (id < 0) fail("cannot create a ring port");
  cable.port = std::make_unique<Ethdev>(static_cast<std::uint16_t>(id), pool_, Ethdev::Setup{});
  cable.port->start();
  cable.queues = std::make_unique<EthdevQueue>(*cable.port, 0);
  return *cables_.emplace_back(std::move(cable)).queues;
}

bool LabPorts::pump(wire::CoreIndex /*core*/, Instant now) {
  bool moved = false;
  // The first turn rotates, so that no host is always last when the fabric is full.
  if (++first_turn_ == cables_.size()) first_turn_ = 0;
  for (Cable& cable : std::span{cables_}.subspan(first_turn_)) moved |= take_in(cable, now);
  for (Cable& cable : std::span{cables_}.first(first_turn_)) moved |= take_in(cable, now);
  fabric_.advance(now);
  for (Cable& cable : cables_)
    moved |= is_here(cable) ? hand_out(cable) : send_on_trunk(cable.host, now);
  if (trunk_ == nullptr) return moved;
  // The capture is written before the peer can answer, so that a shared one has cause before
  // effect.
  if (capture_ != nullptr && moved) capture_->write_out();
  trunk_->flush();
  for (Cable& cable : cables_) moved |= is_here(cable) && take_from_trunk(cable);
  return moved;
}

bool LabPorts::take_in(Cable& cable, Instant now) {
  bool moved = false;
  for (void* mbuf = nullptr; fabric_.accepts_at(cable.host) <= now &&
                             rte_ring_sc_dequeue(cable.from_host.get(), &mbuf) == 0;) {
    wire::Packet frame = pool_.adopt(static_cast<rte_mbuf*>(mbuf));
    if (capture_ != nullptr) capture_->write(frame.bytes(), std::chrono::system_clock::now());
    if (is_here(cable)) fabric_.send(cable.host, std::move(frame), now);
    moved = true;
  }
  return moved;
}

bool LabPorts::hand_out(Cable& cable) {
  bool moved = false;
  while (fabric_.has_arrival(cable.host) && rte_ring_full(cable.to_host.get()) == 0) {
    rte_ring_sp_enqueue(cable.to_host.get(), MbufPool::lend(fabric_.take_arrival(cable.host)));
    moved = true;
  }
  return moved;
}

bool LabPorts::send_on_trunk(fabric::HostId to, Instant now) {
  using Outcome = fabric::Trunk::Outcome;
  bool moved = false;
  while (fabric_.has_arrival(to)) {
    const Outcome outcome = trunk_->send(to, fabric_.next_arrival(to).bytes(), now);
    if (outcome == Outcome::wait) break;
    if (outcome == Outcome::dropped) fabric_.note_overflow();
    fabric_.take_arrival(to);
    moved = true;
  }
  return moved;
}

bool LabPorts::take_from_trunk(Cable& cable) {
  const std::size_t waiting =
      std::min<std::size_t>(rte_ring_count(cable.to_host.get()), from_trunk_.size());
  const auto frames = std::span{from_trunk_}.subspan(waiting);
  const std::size_t count = trunk_->receive(cable.host, pool_, frames);
  if (count == 0) return false;
  std::array<void*, trunk_burst> mbufs;
  for (std::size_t at = 0; at < count; ++at)
    mbufs[at] = MbufPool::lend(std::exchange(frames[at], {}));
  rte_ring_sp_enqueue_bulk(cable.to_host.get(), mbufs.data(), static_cast<unsigned>(count),
                           nullptr);
  return true;
}

Instant LabPorts::before_sleep(wire::CoreIndex /*core*/, Instant now) {
  constexpr Duration retry_interval = 50us;
  if (trunk_ != nullptr && !trunk_->fall_asleep()) return now;
  Instant next = fabric_.next_deadline();
  for (const Cable& cable : cables_) {
    if (fabric_.has_arrival(cable.host)) next = std::min(next, now + retry_interval);
    if (rte_ring_empty(cable.to_host.get()) == 0) next = now;
    if (rte_ring_empty(cable.from_host.get()) == 0) {
      next = std::min(next, fabric_.accepts_at(cable.host));
    }
  }
  return next;
}

}  // namespace spindrift::dpdk
