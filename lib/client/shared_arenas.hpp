#pragma once

#include <functional>
#include <vector>

#include "client/arenas.hpp"
#include "os/mapping.hpp"

namespace spindrift::client {

/// These arenas are sealed memory files, which can go to an engine over its socket. Pages that no
/// ring has touched take no memory.
class SharedArenas final : public Arenas {
 public:
  /// `share` gives each arena after the first to the engine.
  explicit SharedArenas(std::function<void(const os::Descriptor&)> share)
      : share_(std::move(share)) {}

  /// Makes the first arena, and keeps `reserved` bytes at its start.
  os::Descriptor start(std::size_t reserved);

 private:
  std::span<std::byte> add(std::size_t size) override;
  bool reclaim(std::span<std::byte> block) noexcept override;

  std::function<void(const os::Descriptor&)> share_;
  std::vector<os::Mapping> mappings_;
};

}  // namespace spindrift::client
