// What a device advertises. The provider checks requests against these so that it can fail them
// at once, and the engine checks again because it does not trust the provider.
#pragma once

#include <cstddef>
#include <cstdint>

namespace spindrift::limits {

inline constexpr std::uint32_t message_size = 1U << 31;
inline constexpr std::uint32_t scatter_entries = 32;
inline constexpr std::uint32_t inline_size = 512;
inline constexpr std::uint32_t reads_in_flight = 16;
inline constexpr std::uint32_t work_queue_depth = 1U << 15;
inline constexpr std::uint32_t completion_queue_depth = 1U << 22;

// For each context.
inline constexpr std::uint32_t queue_pairs = 1U << 18;
inline constexpr std::uint32_t completion_queues = 1U << 18;
inline constexpr std::uint32_t regions = 1U << 20;
inline constexpr std::uint32_t protection_domains = 1U << 18;
inline constexpr std::uint32_t windows = 1U << 18;
inline constexpr std::uint32_t shared_receive_queues = 1U << 16;
inline constexpr std::uint32_t xrc_domains = 1U << 10;
inline constexpr std::uint32_t address_handles = 1U << 20;

inline constexpr std::size_t arena_size = std::size_t{1} << 33;

// For each device.
inline constexpr std::uint32_t cores = 16;
inline constexpr std::uint32_t multicast_groups = 1U << 10;
inline constexpr std::uint32_t group_members = 64;

}  // namespace spindrift::limits
