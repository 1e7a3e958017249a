// Text from others, made fit to show.
#pragma once

#include <string>
#include <string_view>

namespace spindrift {

/// With \xNN for each byte of a control character, or of what is not UTF-8.
std::string printable(std::string_view text);
/// The same, in quotes.
inline std::string quote(std::string_view text) { return '"' + printable(text) + '"'; }

}  // namespace spindrift
