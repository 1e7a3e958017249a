#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "net/dpdk/ethdev.hpp"
#include "net/dpdk/memif_gate.hpp"
#include "net/driver_queue.hpp"

namespace spindrift::dpdk {

/// The receive queue and the transmit queue of a port that have one number, for one core.
class EthdevQueue : public net::DriverQueue {
 public:
  EthdevQueue(Ethdev& port, std::uint16_t number);

  wire::PacketPool& pool() override { return port_.pool(); }
  wire::Checksum checksum() const override { return port_.checksum(); }
  std::size_t receive(std::span<wire::Packet> frames) override;
  std::size_t transmit(std::span<const wire::Packet> frames) override;

  std::uint16_t number() const { return number_; }
  // These two return whether any frame has gone that way since they were last called.
  bool has_sent() { return std::exchange(has_sent_, false); }
  bool has_received() { return std::exchange(has_received_, false); }

 private:
  std::size_t guarded(auto&& burst) { return gate_ ? gate_->pass(burst) : burst(); }
  rte_mbuf* prepare(const wire::Packet& frame) const;

  Ethdev& port_;
  std::uint16_t number_;
  std::optional<MemifGate> gate_;
  bool has_sent_ = false;
  bool has_received_ = false;
};

}  // namespace spindrift::dpdk
