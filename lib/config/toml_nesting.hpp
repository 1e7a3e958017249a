#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace spindrift::config {

/// The most parts of a dotted key, and the most brackets and braces that are open at once.
inline constexpr int max_toml_nesting = 32;
/// In all keys together. The time that toml++ takes grows with the square of this.
inline constexpr int max_toml_dots = 100'000;

/// The line on which a limit is first exceeded. toml++ recurses for each level, and does not limit
/// those that keys make, so this has to come before parsing.
std::optional<std::size_t> line_nested_too_deeply(std::string_view toml);

}  // namespace spindrift::config
