// Quantities as people type them. Units may be in either case and may follow a space.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.hpp"

namespace spindrift {

/// Without any of those at its ends. Text copied from a document may have a space that does not
/// break.
std::string_view trimmed(std::string_view text, std::initializer_list<std::string_view> blanks = {
                                                    " ", "\t", "\u00a0", "\u202f"});

/// "42"
std::optional<std::uint64_t> parse_count(std::string_view text);
/// "0.5", "50%", "1/2"
std::optional<double> parse_number(std::string_view text);
/// "4096", "64K", "1 MiB". All are powers of 1024.
std::optional<std::uint64_t> parse_size(std::string_view text);
/// "20us", "1.5 ms", "2s", "0". Any other number needs its unit.
std::optional<Duration> parse_duration(std::string_view text);
/// "10G", "500 Mbit/s", "25Gbps"
std::optional<BitRate> parse_rate(std::string_view text);
/// "1%" gives 0.01. A bare number other than 0 could mean either, and is refused.
std::optional<double> parse_percentage(std::string_view text);

}  // namespace spindrift
