// What a device advertises. The provider checks requests against these so that it can fail them
// at once, and the engine checks again because it does not trust the provider.
#pragma once

#include <cstddef>
#include <cstdint>

namespace spindrift::limits {

inline constexpr std::uint32_t message_size = 1U << 31;
inline constexpr std::uint32_t max_sge = 32;
inline constexpr std::uint32_t inline_size = 512;
inline constexpr std::uint32_t reads_in_flight = 16;
inline constexpr std::uint32_t work_queue_depth = 1U << 15;
inline constexpr std::uint32_t completion_queue_depth = 1U << 22;

// For each context.
inline constexpr std::uint32_t max_qp = 1U << 18;
inline constexpr std::uint32_t max_cq = 1U << 18;
inline constexpr std::uint32_t max_mr = 1U << 20;
inline constexpr std::uint32_t max_pd = 1U << 18;
inline constexpr std::uint32_t max_mw = 1U << 18;
inline constexpr std::uint32_t max_srq = 1U << 16;
inline constexpr std::uint32_t max_xrcd = 1U << 10;
inline constexpr std::uint32_t max_ah = 1U << 20;

inline constexpr std::size_t arena_size = std::size_t{1} << 33;

// For each device.
inline constexpr std::uint32_t cores = 16;
inline constexpr std::uint32_t multicast_groups = 1U << 10;
inline constexpr std::uint32_t group_members = 64;

}  // namespace spindrift::limits
