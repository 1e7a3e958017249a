#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "abi/requests.hpp"
#include "abi/ring.hpp"
#include "base/non_movable.hpp"
#include "os/mapping.hpp"

namespace spindrift::verbs {

/// Carves a context's rings from a few shared files, each twice the size of the last. Pages that
/// no ring has touched take no memory.
class Arenas : NonMovable {
 public:
  /// Zeroed memory for rings or a page map. It goes back to its arenas when destroyed.
  class Block : NonMovable {
   public:
    Block(Arenas& arenas, std::size_t size);
    ~Block();

    const abi::Place& place() const { return place_; }
    std::byte* memory() const { return memory_; }

   private:
    Arenas& arenas_;
    std::size_t size_;
    abi::Place place_;
    std::byte* memory_;
  };

  /// `share` gives each new arena after the first to the engine.
  explicit Arenas(std::function<void(const os::Descriptor&)> share) : share_(std::move(share)) {}

  /// Makes the first arena, keeping `reserved` bytes at its start.
  os::Descriptor start(std::size_t reserved);
  std::byte* first() const { return mappings_.front().bytes().data(); }

 private:
  abi::Place take(std::size_t size);

  std::function<void(const os::Descriptor&)> share_;
  std::mutex mutex_;
  std::vector<os::Mapping> mappings_;
  std::size_t used_ = 0;  // of the last arena
  std::multimap<std::size_t, abi::Place> freed_;
};

}  // namespace spindrift::verbs
