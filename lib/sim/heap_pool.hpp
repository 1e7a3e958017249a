#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "wire/packet.hpp"

namespace spindrift::sim {

/// Packet buffers from the heap.
class HeapPool final : public wire::PacketPool {
 public:
  explicit HeapPool(std::size_t limit = SIZE_MAX) : limit_(limit) {}

  wire::Packet allocate() override { return take(free_, wire::buffer_room); }
  wire::Packet allocate_run() override { return take(free_runs_, wire::run_room); }
  std::size_t in_use() const { return blocks_.size() - free_.size() - free_runs_.size(); }
  std::uint64_t allocation_failures() const override { return allocation_failures_; }
  void set_limit(std::size_t limit) { limit_ = limit; }

 private:
  struct Block : wire::Buffer {
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would fill it
    std::unique_ptr<std::uint8_t[]> bytes;
  };

  wire::Packet take(std::vector<Block*>& from, std::size_t room);
  void recycle(wire::Buffer& buffer) override;

  std::size_t limit_;
  std::deque<Block> blocks_;
  std::vector<Block*> free_;
  std::vector<Block*> free_runs_;
  std::uint64_t allocation_failures_ = 0;
};

}  // namespace spindrift::sim
