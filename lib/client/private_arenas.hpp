#pragma once

#include <array>
#include <functional>
#include <vector>

#include "client/arenas.hpp"
#include "os/mapping.hpp"

namespace spindrift::client {

/// These arenas are for an engine in the same address space. A released block is left as it is, so
/// the engine may go on using its rings.
class PrivateArenas final : public Arenas {
 public:
  enum class Layout : std::uint8_t {
    packed,    // Blocks lie side by side, as the provider's do.
    separate,  // Each block is an arena on the heap, so a sanitizer sees any overrun.
  };

  /// `share` gives each arena after the first to the engine.
  PrivateArenas(Layout layout, std::size_t cores, std::function<void(std::span<std::byte>)> share);

 private:
  struct alignas(abi::cache_line) Line {
    std::array<std::byte, abi::cache_line> bytes{};
  };

  std::span<std::byte> add(std::size_t size) override;
  std::span<std::byte> make(std::size_t size);

  Layout layout_;
  std::function<void(std::span<std::byte>)> share_;
  std::vector<os::Mapping> packed_;
  std::vector<std::vector<Line>> separate_;
};

}  // namespace spindrift::client
