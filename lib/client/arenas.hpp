// Arenas are the memory that a client shares with its engine. Rings are carved from them.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "abi/doorbell.hpp"
#include "abi/requests.hpp"
#include "abi/ring.hpp"
#include "base/non_movable.hpp"

namespace spindrift::client {

constexpr std::size_t in_whole_lines(std::size_t size) {
  return (size + abi::cache_line - 1) / abi::cache_line * abi::cache_line;
}

/// Any thread may allocate. A subclass supplies the memory and tells the engine of it.
class Arenas : public Interface {
 public:
  /// A block is zeroed memory for rings or a page map. It goes back to its arenas when destroyed.
  class Block {
   public:
    Block() = default;
    Block(Block&& other) noexcept
        : arenas_(std::exchange(other.arenas_, nullptr)),
          place_(other.place_),
          bytes_(other.bytes_) {}
    Block& operator=(Block other) noexcept {
      std::swap(arenas_, other.arenas_);
      std::swap(place_, other.place_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Block() {
      if (arenas_ != nullptr) arenas_->release(place_, bytes_);
    }

    const abi::Place& place() const { return place_; }
    std::byte* memory() const { return bytes_.data(); }

   private:
    friend class Arenas;
    Block(Arenas& arenas, abi::Place place, std::span<std::byte> bytes)
        : arenas_(&arenas), place_(place), bytes_(bytes) {}

    Arenas* arenas_ = nullptr;
    abi::Place place_;
    std::span<std::byte> bytes_;
  };

  Block allocate(std::size_t size);
  /// The first arena starts with a doorbell for each core.
  std::span<std::byte> first() const { return first_; }
  abi::Doorbell& doorbell(std::size_t core) const {
    return reinterpret_cast<abi::Doorbell*>(first_.data())[core];
  }
  /// No other thread may be allocating.
  const std::vector<std::span<std::byte>>& all() const { return arenas_; }

 protected:
  static constexpr std::size_t first_size = std::size_t{1} << 20;

  /// Blocks leave the first `reserved` bytes of this arena alone.
  void start_with(std::span<std::byte> arena, std::size_t reserved);
  /// Returns a size that holds `size` and doubles the last arena, so that a few arenas suffice.
  std::size_t next_size(std::size_t size) const;

 private:
  /// Returns a zeroed arena of at least `size` bytes, which the engine has been given.
  virtual std::span<std::byte> add(std::size_t size) = 0;
  /// Zeroes a released block, or returns false if blocks are not used again.
  virtual bool reclaim(std::span<std::byte> /*block*/) noexcept { return false; }

  abi::Place take(std::size_t size);
  void release(abi::Place place, std::span<std::byte> bytes) noexcept;

  std::span<std::byte> first_;
  std::mutex mutex_;
  std::vector<std::span<std::byte>> arenas_;
  std::size_t used_in_last_ = 0;
  std::multimap<std::size_t, abi::Place> freed_;
};

}  // namespace spindrift::client
