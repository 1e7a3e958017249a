#pragma once

#include <array>

namespace spindrift::verbs {

/// The versions of libibverbs' private interface whose DeviceOperations and DeviceFields are known
/// to be as ours.
inline constexpr std::array known_versions{34, 57, 59, 64, 65};
/// Releases 62 and 63 have another layout than 59 to 61, under the same version.
inline constexpr int version_of_two_layouts = 59;
inline constexpr const char* known_releases = "rdma-core 39 to 65";
/// And then the version.
inline constexpr const char* register_driver_stem = "verbs_register_driver_";

}  // namespace spindrift::verbs
