#pragma once

#include <array>
#include <memory>
#include <vector>

#include "wire/packet.hpp"

namespace spindrift::sim {

/// Packet buffers from the heap.
class HeapPool final : public wire::PacketPool {
 public:
  explicit HeapPool(std::size_t limit = SIZE_MAX) : limit_(limit) {}

  wire::Packet allocate() override;
  std::size_t in_use() const { return blocks_.size() - free_.size(); }
  void set_limit(std::size_t limit) { limit_ = limit; }

 private:
  struct Block : wire::Buffer {
    std::array<std::uint8_t, wire::buffer_headroom + wire::buffer_room> bytes;
  };

  void recycle(wire::Buffer& buffer) override;

  std::size_t limit_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::vector<Block*> free_;
};

}  // namespace spindrift::sim
