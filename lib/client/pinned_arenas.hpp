#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "client/arenas.hpp"
#include "client/pinner.hpp"
#include "os/mapping.hpp"

namespace spindrift::client {

/// These arenas are for an engine on a card. All that they pin counts against the memlock limit, so
/// they grow in small steps, and a large block is pinned by itself for only as long as it lasts.
class PinnedArenas final : public Arenas {
 public:
  /// It pins nothing yet, so a program that only queries its device needs no allowance.
  explicit PinnedArenas(Pinner& pinner);

  /// Call it before the card is asked for any queue. Only the first call that succeeds does work.
  void pin_doorbell();

 private:
  struct Piece {
    Piece(Pinner& pinner, std::size_t size);

    os::Mapping memory;
    Pinner::Pin pin;
  };

  std::span<std::byte> add(std::size_t size) override;
  std::optional<Alone> add_alone(std::size_t size) override;
  abi::Place name_of(abi::Place place) const override;
  bool reclaim(std::span<std::byte> block) noexcept override;

  Pinner& pinner_;
  os::Mapping doorbell_;  // Small blocks have the rest of its pages.
  std::deque<Piece> packed_;
  std::size_t packed_size_ = 0;
  std::mutex pins_mutex_;  // It guards the following.
  bool has_pinned_doorbell_ = false;
  std::map<const std::byte*, std::unique_ptr<Piece>> alone_;
};

}  // namespace spindrift::client
