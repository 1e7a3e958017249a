// Values that options and configurations both have.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

#include "base/quantity.hpp"
#include "congestion/controller.hpp"

namespace spindrift::app {

inline constexpr const char* link_rates =
    "bits per second from 1M to 10T, such as 10G or 500Mbit/s";

inline std::optional<BitRate> parse_link_rate(std::string_view text) {
  const auto rate = parse_rate(text);
  const bool is_plausible =
      rate && rate->bits_per_second() >= 1e6 && rate->bits_per_second() <= 1e13;
  return is_plausible ? rate : std::nullopt;
}

inline std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// "a, b or c"
inline std::string one_of(std::vector<std::string> choices) {
  if (choices.size() < 2) return choices.empty() ? "none" : choices.front();
  const std::string last = std::move(choices.back());
  choices.pop_back();
  return fmt::format("{} or {}", fmt::join(choices, ", "), last);
}

inline congestion::Factory find_algorithm(std::string_view name) {
  const auto& known = congestion::algorithms();
  const auto found = std::ranges::find(known, name, &congestion::Algorithm::name);
  return found != known.end() ? found->create : nullptr;
}

inline std::string algorithm_names() {
  std::vector<std::string> names;
  for (const auto& algorithm : congestion::algorithms()) names.emplace_back(algorithm.name);
  return one_of(names);
}

}  // namespace spindrift::app
