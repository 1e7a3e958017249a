#include "agent/vfio/host_mailbox.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "os/alarm.hpp"

namespace spindrift::agent::vfio {

namespace virtio = pci::virtio;

namespace {

enum MailboxSource : std::uint64_t { from_card, from_timer, from_self };

template <class Word>
Word load_shared(Word& word) {
  return std::atomic_ref{word}.load();
}

}  // namespace

struct HostMailbox::Queue {
  template <class Entry>
  struct Ring {
    std::uint16_t flags;
    std::uint16_t index;
    std::array<Entry, queue_size> entries;
    std::uint16_t event;
  };

  alignas(16) std::array<virtio::Descriptor, queue_size> descriptors;
  Ring<std::uint16_t> available;
  Ring<virtio::Used> used;
};

/// Each slot of a ring always has the descriptor and the buffer of its own number.
struct HostMailbox::Shared {
  using Buffer = std::array<std::byte, max_message>;

  virtio::Presence presence;
  std::array<Queue, virtio::queue_count> queues;
  alignas(max_message) std::array<std::array<Buffer, queue_size>, virtio::queue_count> buffers;
};

HostMailbox::HostMailbox(Registers& registers, std::span<std::byte> memory,
                         std::uint64_t io_address, os::Descriptor interrupt, Duration look_period)
    : registers_(registers),
      shared_(*reinterpret_cast<Shared*>(memory.data())),
      io_address_(io_address),
      look_period_(look_period),
      interrupt_(poller_, std::move(interrupt), from_card, os::Poller::Trigger::edge),
      timer_(poller_, os::create_timer(), from_timer, os::Poller::Trigger::edge),
      alarm_(poller_, os::create_alarm(), from_self, os::Poller::Trigger::edge) {
  static_assert(sizeof(Shared) == memory_size &&
                offsetof(Shared, queues) == sizeof shared_.presence);
  registers_.reset();
  start();
  os::set_timer(timer_.descriptor(), look_period_);
}

void HostMailbox::start() {
  const auto address_of = [&](const auto& part) -> std::uint64_t {
    return io_address_ + reinterpret_cast<std::uintptr_t>(&part) -
           reinterpret_cast<std::uintptr_t>(&shared_);
  };
  sent_ = received_ = 0;
  silent_looks_ = 0;
  shared_.presence = {virtio::Presence::this_version, virtio::Presence::Card::awaited, 0};
  shared_.queues = {};
  Layouts layouts;
  for (const virtio::Queue index : {virtio::to_card, virtio::to_host}) {
    Queue& queue = shared_.queues[index];
    const std::uint16_t flags = index == virtio::to_host ? virtio::Descriptor::is_for_writing : 0;
    for (std::uint16_t slot = 0; slot < queue_size; ++slot) {
      queue.descriptors[slot] = {address_of(shared_.buffers[index][slot]), max_message, flags, 0};
      queue.available.entries[slot] = slot;
    }
    layouts[index] = {queue_size, address_of(queue.descriptors), address_of(queue.available),
                      address_of(queue.used)};
  }
  shared_.queues[virtio::to_host].available.index = queue_size;
  registers_.start(layouts);
}

bool HostMailbox::is_card_lost(bool is_time_to_look) {
  using Card = virtio::Presence::Card;
  const Card card = load_shared(shared_.presence.card);
  if (card != Card::present && card != Card::leaving) return has_card_ || card != Card::awaited;
  // A sender that tried before serve() must hear that there is room now.
  if (!std::exchange(has_card_, true)) os::ring(alarm_.descriptor());
  if (!is_time_to_look) return false;
  const std::uint64_t beats = load_shared(shared_.presence.beats);
  silent_looks_ = std::exchange(beats_, beats) == beats ? silent_looks_ + 1 : 0;
  if (card == Card::leaving) silent_looks_ = std::max(silent_looks_, max_silent_looks - 1);
  // Before 9.1, QEMU never reconnects if it finds the card gone while the device is reset. So it is
  // made to find out first, and gets until the next look to act on that.
  if (silent_looks_ == max_silent_looks - 1) registers_.await_card();
  return silent_looks_ >= max_silent_looks;
}

void HostMailbox::serve(Listener& listener) {
  const bool is_time_to_look = std::ranges::any_of(
      poller_.wait(0s), [](const epoll_event& event) { return event.data.u64 == from_timer; });
  const bool is_lost = is_card_lost(is_time_to_look);
  if (is_time_to_look) os::set_timer(timer_.descriptor(), look_period_);
  if (!is_lost && (!has_card_ || receive(listener))) return;
  registers_.reset();
  if (std::exchange(has_card_, false)) listener.on_reset();
  start();
}

/// Returns false if the card has broken the rules.
bool HostMailbox::receive(Listener& listener) {
  Queue& queue = shared_.queues[virtio::to_host];
  // Whatever the card adds from here on brings another interrupt.
  const std::uint16_t end = load_shared(queue.used.index);
  if (static_cast<std::uint16_t>(end - received_) > queue_size) return false;
  while (received_ != end) {
    const std::uint16_t slot = received_ % queue_size;
    const std::uint32_t length = load_shared(queue.used.entries[slot].length);
    if (length > max_message) return false;
    Shared::Buffer message;
    std::memcpy(message.data(), shared_.buffers[virtio::to_host][slot].data(), length);
    const auto offered = static_cast<std::uint16_t>(received_++ + queue_size);
    std::atomic_ref{queue.available.index}.store(static_cast<std::uint16_t>(offered + 1));
    // The card waits for a buffer only if it had used them all.
    if (load_shared(queue.used.index) == offered) registers_.notify();
    listener.on_message(std::span{message}.first(length));
  }
  return true;
}

bool HostMailbox::send(std::span<const std::byte> message) {
  Queue& queue = shared_.queues[virtio::to_card];
  if (!has_card_ || static_cast<std::uint16_t>(sent_ - load_shared(queue.used.index)) >= queue_size)
    return false;
  require(message.size() <= max_message, EMSGSIZE);
  const std::uint16_t slot = sent_ % queue_size;
  std::ranges::copy(message, shared_.buffers[virtio::to_card][slot].begin());
  queue.descriptors[slot].length = static_cast<std::uint32_t>(message.size());
  std::atomic_ref{queue.available.index}.store(++sent_);
  registers_.notify();
  return true;
}

}  // namespace spindrift::agent::vfio
