#pragma once

#include <cstdint>

#include "engine/port.hpp"
#include "ethdev/mbuf_pool.hpp"

namespace spindrift::ethdev {

/// A DPDK port with one queue each way, started while this lives.
class Port final : public engine::Port {
 public:
  Port(std::uint16_t id, MbufPool& pool);
  ~Port() override;

  std::size_t receive(std::span<wire::Packet> frames) override;
  std::size_t transmit(std::span<const wire::Packet> frames) override;

 private:
  std::uint16_t id_;
  MbufPool& pool_;
};

}  // namespace spindrift::ethdev
