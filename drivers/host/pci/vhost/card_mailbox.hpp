#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "host/pci/function.hpp"
#include "host/pci/vhost/translator.hpp"
#include "host/pci/virtio_layout.hpp"

namespace spindrift::pci::vhost {

/// The device's end of the two virtqueues. The host may change anything in them at any time, so
/// each field is copied once, and the copy is checked. A step that meets a page which is not in the
/// IOTLB has done nothing that counts, and is taken again later.
class CardMailbox : NonMovable {
 public:
  struct Queue {
    virtio::QueueLayout layout;
    std::uint16_t next = 0;  // It is the index of both rings, since buffers are used in order.
    os::Descriptor interrupt;
  };
  using Complain = std::function<void(const std::string&)>;

  CardMailbox(Translator& translator, Complain complain)
      : translator_(translator), complain_(std::move(complain)) {}

  Queue& queue(std::size_t index) { return queues_.at(index); }
  bool has_host() const { return state_ == State::serving; }
  /// Forgets the host and its memory. The next to start the device is a new one.
  void reset();
  /// Returns whether a host has been forgotten since the last call.
  bool take_reset() { return std::exchange(owes_reset_, false); }
  /// Makes the next serve() show the host that the card is alive.
  void beat() { ++beats_; }

  // These need the device to be running.

  /// Returns whether it has left work for another call.
  bool serve(Mailbox::Listener& listener);
  bool send(std::span<const std::byte> message);
  /// Fails the requests of a driver that takes the function for a disk, which would wait for ever.
  bool serve_as_disk();
  /// Tells the host that the card is going, if that needs no translation.
  void leave();

 private:
  enum class State : std::uint8_t {
    greeting,
    serving,
    dismissing,  // The host is yet to be told that it must begin afresh.
    silent,
  };
  struct Buffer {
    std::uint16_t head;
    virtio::Descriptor descriptor;
  };

  template <class Word>
  std::optional<Word> load(std::uint64_t address);
  template <class Word>
  bool store(std::uint64_t address, Word value);
  bool read(std::uint64_t address, std::span<std::byte> into);
  bool write(std::uint64_t address, std::span<const std::byte> bytes);

  std::optional<virtio::Descriptor> descriptor(const Queue& queue, std::uint16_t index);
  std::optional<Buffer> front(const Queue& queue);
  bool pop(Queue& queue, std::uint16_t head, std::uint32_t written);

  std::uint64_t presence() const;
  void greet();
  void say_last(virtio::Presence::Card word);
  std::optional<std::size_t> receive(std::span<std::byte> into);
  bool fail_disk_request();
  bool guarded(const std::function<bool()>& step);

  Translator& translator_;
  Complain complain_;
  std::array<Queue, virtio::queue_count> queues_;
  State state_ = State::greeting;
  bool owes_reset_ = false;
  std::uint64_t beats_ = 0;
  std::uint64_t beats_shown_ = 0;
};

}  // namespace spindrift::pci::vhost
