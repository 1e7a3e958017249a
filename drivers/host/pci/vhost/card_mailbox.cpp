#include "host/pci/vhost/card_mailbox.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstring>
#include <stdexcept>

#include "base/mistake.hpp"
#include "os/alarm.hpp"

namespace spindrift::pci::vhost {
namespace {

using virtio::Presence;

constexpr int max_messages_served = 16;
constexpr std::uint32_t max_queue_size = 1024;

class HostMistake : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

void expect_of_host(bool condition, const char* otherwise) {
  if (!condition) throw HostMistake{otherwise};
}

void interrupt_host(const CardMailbox::Queue& queue) {
  if (queue.interrupt) os::ring(queue.interrupt);
}

}  // namespace

template <class Word>
std::optional<Word> CardMailbox::load(std::uint64_t address) {
  expect_of_host(address % sizeof(Word) == 0, "a ring is not aligned");
  auto* const word = reinterpret_cast<Word*>(translator_.reach(address, false));
  if (word == nullptr) return {};
  return std::atomic_ref{*word}.load();
}

template <class Word>
bool CardMailbox::store(std::uint64_t address, Word value) {
  expect_of_host(address % sizeof(Word) == 0, "a ring is not aligned");
  auto* const word = reinterpret_cast<Word*>(translator_.reach(address, true));
  if (word != nullptr) std::atomic_ref{*word}.store(value);
  return word != nullptr;
}

bool CardMailbox::read(std::uint64_t address, std::span<std::byte> into) {
  for (std::size_t done = 0; done < into.size();) {
    const std::byte* const source = translator_.reach(address + done, false);
    if (source == nullptr) return false;
    const std::size_t size = std::min(into.size() - done, io_page - (address + done) % io_page);
    std::memcpy(&into[done], source, size);
    done += size;
  }
  return true;
}

bool CardMailbox::write(std::uint64_t address, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    std::byte* const target = translator_.reach(address + done, true);
    if (target == nullptr) return false;
    const std::size_t size = std::min(bytes.size() - done, io_page - (address + done) % io_page);
    std::memcpy(target, &bytes[done], size);
    done += size;
  }
  return true;
}

std::optional<virtio::Descriptor> CardMailbox::descriptor(const Queue& queue, std::uint16_t index) {
  expect_of_host(index < queue.layout.size, "a descriptor lies outside its table");
  virtio::Descriptor copy{};
  if (!read(queue.layout.descriptors + index * sizeof copy,
            std::as_writable_bytes(std::span{&copy, 1}))) {
    return {};
  }
  return copy;
}

std::optional<CardMailbox::Buffer> CardMailbox::front(const Queue& queue) {
  const virtio::QueueLayout& layout = queue.layout;
  expect_of_host(std::has_single_bit(layout.size) && layout.size <= max_queue_size,
                 "a queue has an impossible size");
  const auto available = load<std::uint16_t>(layout.available + virtio::ring_index_offset);
  if (!available || *available == queue.next) return {};
  expect_of_host(static_cast<std::uint16_t>(*available - queue.next) <= layout.size,
                 "a queue offers more than it can hold");
  const auto head = load<std::uint16_t>(layout.available + virtio::ring_entries_offset +
                                        queue.next % layout.size * sizeof(std::uint16_t));
  const auto first = head ? descriptor(queue, *head) : std::nullopt;
  if (!first) return {};
  return Buffer{*head, *first};
}

bool CardMailbox::pop(Queue& queue, std::uint16_t head, std::uint32_t written) {
  const virtio::QueueLayout& layout = queue.layout;
  const virtio::Used used{head, written};
  const auto next = static_cast<std::uint16_t>(queue.next + 1);
  if (!write(layout.used + virtio::ring_entries_offset + queue.next % layout.size * sizeof used,
             std::as_bytes(std::span{&used, 1})) ||
      !store(layout.used + virtio::ring_index_offset, next)) {
    return false;
  }
  queue.next = next;
  return true;
}

void CardMailbox::reset() {
  owes_reset_ |= has_host();
  state_ = State::greeting;
  translator_.forget_host();
}

/// Takes a step, and returns its result. A host that has made a mistake is served no more.
bool CardMailbox::guarded(const std::function<bool()>& step) {
  try {
    const bool result = step();
    if (const auto page = translator_.take_refusal())
      throw HostMistake{"its queues name " + in_hex(*page) + ", which its IOMMU refuses"};
    return result;
  } catch (const HostMistake& mistake) {
    const bool had_host = has_host();
    if (state_ != State::dismissing)
      complain_(std::string{"the host must reset the function: "} + mistake.what());
    reset();
    state_ = had_host ? State::dismissing : State::silent;
    return false;
  }
}

std::uint64_t CardMailbox::presence() const {
  return queues_[virtio::to_card].layout.descriptors - sizeof(Presence);
}

void CardMailbox::greet() {
  const auto version = load<std::uint64_t>(presence() + offsetof(Presence, version));
  const auto card = load<Presence::Card>(presence() + offsetof(Presence, card));
  if (!version || !card) return;
  expect_of_host(*version == Presence::this_version,
                 "its driver is not the spindrift agent of this release");
  if (*card != Presence::Card::awaited) {
    state_ = State::dismissing;  // These are the queues of an earlier card.
  } else if (store(presence() + offsetof(Presence, card), Presence::Card::present)) {
    state_ = State::serving;
    translator_.admit_host();
    interrupt_host(queues_[virtio::to_host]);
  }
}

void CardMailbox::say_last(Presence::Card word) {
  if (!store(presence() + offsetof(Presence, card), word)) return;
  state_ = State::silent;
  interrupt_host(queues_[virtio::to_host]);
}

void CardMailbox::leave() {
  guarded([&] {
    if (has_host()) say_last(Presence::Card::leaving);
    return true;
  });
}

std::optional<std::size_t> CardMailbox::receive(std::span<std::byte> into) {
  Queue& queue = queues_[virtio::to_card];
  const auto buffer = front(queue);
  if (!buffer) return {};
  const auto& [address, length, flags, next] = buffer->descriptor;
  expect_of_host(flags == 0 && length <= into.size(), "a message is not one short buffer");
  if (!read(address, into.first(length)) || !pop(queue, buffer->head, 0)) return {};
  // The host waits for room only if the queue was full.
  const auto available = load<std::uint16_t>(queue.layout.available + virtio::ring_index_offset);
  if (static_cast<std::uint16_t>(available.value_or(0) - queue.next) + 1U >= queue.layout.size)
    interrupt_host(queue);
  return length;
}

bool CardMailbox::serve(Mailbox::Listener& listener) {
  guarded([&] {
    if (state_ == State::greeting) greet();
    if (state_ == State::dismissing) say_last(Presence::Card::wants_reset);
    if (has_host() && beats_ != beats_shown_ &&
        store(presence() + offsetof(Presence, beats), beats_))
      beats_shown_ = beats_;
    return true;
  });
  std::array<std::byte, Mailbox::max_message> message;
  for (int count = 0; has_host(); ++count) {
    if (count == max_messages_served) return true;
    std::optional<std::size_t> size;
    if (!guarded([&] { return (size = receive(message)).has_value(); })) break;
    translator_.forget_refusals();
    listener.on_message(std::span{message}.first(*size));
  }
  return owes_reset_;
}

bool CardMailbox::send(std::span<const std::byte> message) {
  return has_host() && guarded([&] {
           Queue& queue = queues_[virtio::to_host];
           const auto buffer = front(queue);
           if (!buffer) return false;
           const auto& [address, length, flags, next] = buffer->descriptor;
           expect_of_host(flags == virtio::Descriptor::is_for_writing && length >= message.size(),
                          "a buffer cannot take a message");
           if (!write(address, message) ||
               !pop(queue, buffer->head, static_cast<std::uint32_t>(message.size()))) {
             return false;
           }
           interrupt_host(queue);
           return true;
         });
}

/// A request's status is the last byte of its last buffer (virtio 1.2, section 5.2.6).
bool CardMailbox::fail_disk_request() {
  constexpr std::uint8_t input_output_error = 1;
  Queue& queue = queues_.front();
  const auto buffer = front(queue);
  if (!buffer) return false;
  std::optional last = buffer->descriptor;
  for (std::uint32_t count = 1; last && (last->flags & virtio::Descriptor::has_next) != 0;
       ++count) {
    expect_of_host(count < queue.layout.size, "a chain of descriptors has no end");
    last = descriptor(queue, last->next);
  }
  if (!last) return false;
  expect_of_host(last->flags == virtio::Descriptor::is_for_writing && last->length > 0,
                 "it uses only one queue; QEMU's device needs num-queues=2");
  if (!store(last->address + last->length - 1, input_output_error) || !pop(queue, buffer->head, 1))
    return false;
  interrupt_host(queue);
  return true;
}

bool CardMailbox::serve_as_disk() {
  return state_ == State::greeting && guarded([&] { return fail_disk_request(); });
}

}  // namespace spindrift::pci::vhost
