#pragma once

namespace spindrift::efa {

/// The provider takes this symbol's presence to mean --efa.
inline constexpr const char* marker_symbol = "spindrift_efa_is_preloaded";

inline constexpr unsigned vendor_id = 0x1d0f;
inline constexpr unsigned part_id = 0xefa0;

}  // namespace spindrift::efa
