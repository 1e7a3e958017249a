// What the two ends of a virtio function agree on. It calls itself a block device, since QEMU
// passes that kind's queues on unread and lets its backend restart. Each message is one descriptor
// of a split virtqueue (virtio 1.2, section 2.7), and each end uses them in order.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace spindrift::pci::virtio {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::uint64_t version_1 = 1ULL << 32;
inline constexpr std::uint64_t access_platform = 1ULL << 33;

/// The device's configuration has this where a disk has limits and a geometry.
inline constexpr std::string_view mark = "SPINDRIFTNIC";
inline constexpr std::size_t mark_offset = 8;

/// The host notifies `to_card` for whatever concerns the mailbox, and `to_host` to wake the engine.
enum Queue : std::uint16_t { to_card, to_host };
inline constexpr std::uint16_t queue_count = 2;

struct QueueLayout {
  std::uint32_t size = 0;
  std::uint64_t descriptors = 0;  // These three are I/O addresses.
  std::uint64_t available = 0;
  std::uint64_t used = 0;
};

struct Descriptor {
  static constexpr std::uint16_t has_next = 1;
  static constexpr std::uint16_t is_for_writing = 2;

  std::uint64_t address;
  std::uint32_t length;
  std::uint16_t flags;
  std::uint16_t next;
};

struct Used {
  std::uint32_t head;
  std::uint32_t length;
};

/// Both rings begin with 16 bits of flags, and a 16-bit index.
inline constexpr std::size_t ring_index_offset = 2;
inline constexpr std::size_t ring_entries_offset = 4;

/// It lies just before the descriptors of `to_card`. QEMU hides a card's restart from the host, and
/// hands the new card the old one's queues, so this is how both find out.
struct alignas(16) Presence {
  static constexpr std::uint64_t this_version = 0x0001'5446'4952'4453;
  enum class Card : std::uint64_t {
    awaited,
    present,
    leaving,      // It is about to hang up on QEMU.
    wants_reset,  // It has found an earlier card's queues, or a mistake in its own.
  };

  std::uint64_t version;  // The host writes it, and zeroes the rest, before it starts the device.
  Card card;
  std::uint64_t beats;  // A card that is present changes it several times a second.
};

}  // namespace spindrift::pci::virtio
