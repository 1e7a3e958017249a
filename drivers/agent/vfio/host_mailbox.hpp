#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/units.hpp"
#include "host/pci/function.hpp"
#include "host/pci/virtio_layout.hpp"
#include "os/poller.hpp"

namespace spindrift::agent::vfio {

/// The driver's end of the two virtqueues. It also watches the card, and starts the device afresh
/// when that has restarted or died.
class HostMailbox final : public pci::Mailbox {
 public:
  using Layouts = std::array<pci::virtio::QueueLayout, pci::virtio::queue_count>;

  class Registers : public Interface {
   public:
    /// Returns once a card that is only held up has gone on, or has been ended.
    virtual void await_card() = 0;
    /// When this returns, the card no longer reaches the host's memory.
    virtual void reset() = 0;
    virtual void start(const Layouts& queues) = 0;
    virtual void notify() = 0;
  };

  static constexpr std::uint16_t queue_size = 32;
  static constexpr std::size_t memory_size = (1 + 2 * queue_size) * max_message;
  /// The card is dead once so many looks in a row have found no heartbeat. Looks are counted, and
  /// not time, so that a pause of the host itself counts as one.
  static constexpr int max_silent_looks = 32;

  /// The device reaches `memory` at `io_address`, and raises `interrupt`, which is an eventfd.
  HostMailbox(Registers& registers, std::span<std::byte> memory, std::uint64_t io_address,
              os::Descriptor interrupt, Duration look_period = 250ms);

  const os::Descriptor& events() const override { return poller_.descriptor(); }
  void serve(Listener& listener) override;
  bool send(std::span<const std::byte> message) override;

 private:
  struct Queue;
  struct Shared;

  void start();
  bool is_card_lost(bool is_time_to_look);
  bool receive(Listener& listener);

  Registers& registers_;
  Shared& shared_;
  std::uint64_t io_address_;
  Duration look_period_;
  os::Poller poller_;
  os::Poller::Watch interrupt_;
  os::Poller::Watch timer_;
  os::Poller::Watch alarm_;

  bool has_card_ = false;
  std::uint16_t sent_ = 0;
  std::uint16_t received_ = 0;
  std::uint64_t beats_ = 0;
  int silent_looks_ = 0;
};

}  // namespace spindrift::agent::vfio
