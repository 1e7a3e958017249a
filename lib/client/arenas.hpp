// Arenas are the memory that a client shares with its engine. Rings are carved from them.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "abi/doorbell.hpp"
#include "abi/requests.hpp"
#include "abi/ring.hpp"
#include "base/non_movable.hpp"
#include "client/card_doorbell.hpp"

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
          name_(other.name_),
          bytes_(other.bytes_) {}
    Block& operator=(Block other) noexcept {
      std::swap(arenas_, other.arenas_);
      std::swap(place_, other.place_);
      std::swap(name_, other.name_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Block() {
      if (arenas_ != nullptr) arenas_->release(place_, bytes_);
    }

    const abi::Place& place() const { return name_; }
    std::byte* memory() const { return bytes_.data(); }

   private:
    friend class Arenas;
    Block(Arenas& arenas, abi::Place place, abi::Place name, std::span<std::byte> bytes)
        : arenas_(&arenas), place_(place), name_(name), bytes_(bytes) {}

    Arenas* arenas_ = nullptr;
    abi::Place place_;
    abi::Place name_;
    std::span<std::byte> bytes_;
  };

  Block allocate(std::size_t size);
  /// The first arena starts with a doorbell for each core.
  std::span<std::byte> first() const { return first_; }
  abi::Doorbell& doorbell(std::size_t core) const {
    return reinterpret_cast<abi::Doorbell*>(first_.data())[core];
  }
  /// Returns null unless the engine is on a card. That doorbell then takes the others' place.
  CardDoorbell* card_doorbell() { return card_doorbell_ ? &*card_doorbell_ : nullptr; }
  /// An engine that never sleeps needs no waking.
  virtual void wake_engine() {}
  /// No other thread may be allocating.
  const std::vector<std::span<std::byte>>& all() const { return arenas_; }

 protected:
  static constexpr std::size_t first_size = std::size_t{1} << 20;

  /// A block that lies in no arena. reclaim() frees it, and returns false.
  struct Alone {
    abi::Place name;
    std::span<std::byte> bytes;
  };

  /// Blocks leave the first `reserved` bytes of this arena alone.
  void start_with(std::span<std::byte> arena, std::size_t reserved);
  /// For an engine on a card. The memory holds a DoorbellQueue.
  void ring_at(std::byte* memory) { card_doorbell_.emplace(memory); }
  /// Returns a size that holds `size` and doubles the last arena, so that a few arenas suffice.
  std::size_t next_size(std::size_t size) const;

 private:
  /// Returns a zeroed arena of at least `size` bytes, which the engine has been given.
  virtual std::span<std::byte> add(std::size_t size) = 0;
  /// Gives none if a block of this size belongs in an arena.
  virtual std::optional<Alone> add_alone(std::size_t /*size*/) { return {}; }
  /// Returns what the engine calls a place in an arena, which for a card is its I/O address.
  virtual abi::Place name_of(abi::Place place) const { return place; }
  /// Zeroes a released block, or returns false if blocks are not used again.
  virtual bool reclaim(std::span<std::byte> /*block*/) noexcept { return false; }

  abi::Place take(std::size_t size);
  void release(abi::Place place, std::span<std::byte> bytes) noexcept;

  std::span<std::byte> first_;
  std::mutex mutex_;
  std::vector<std::span<std::byte>> arenas_;
  std::size_t used_in_last_ = 0;
  std::multimap<std::size_t, abi::Place> freed_;
  std::optional<CardDoorbell> card_doorbell_;
};

}  // namespace spindrift::client
