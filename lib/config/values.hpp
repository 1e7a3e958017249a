// Values that options, configurations and scenarios have in common.
#pragma once

#include <fmt/format.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/quantity.hpp"
#include "fabric/topology.hpp"
#include "spray/path_settings.hpp"

namespace spindrift::config {

std::string lower_case(std::string text);
/// "a, b or c"
std::string one_of(std::vector<std::string> choices);
/// At least one, without the spaces around each.
std::vector<std::string> items_of(std::string_view text, char separator = ',');

template <class Value>
using Choices = std::vector<std::pair<std::string, Value>>;

template <class Value>
std::string names_of(const Choices<Value>& choices) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& each : choices) names.push_back(each.first);
  return one_of(names);
}

template <class Value>
bool read_choice(Value& into, const Choices<Value>& choices, const std::string& text) {
  const auto found =
      std::ranges::find(choices, lower_case(text), &std::pair<std::string, Value>::first);
  if (found != choices.end()) into = found->second;
  return found != choices.end();
}

Choices<ibv_mtu> mtus();
Choices<spray::PathPolicy> path_policies();
Choices<fabric::Topology::Kind> topologies();

// Each of these says what the function after it accepts.
inline constexpr const char* link_rates =
    "bits per second from 1M to 10T, such as 10G or 500Mbit/s";
std::optional<BitRate> parse_link_rate(std::string_view text);

inline constexpr const char* percentages = "a percentage from 0% to 100%, such as 1% or 0.5%";

inline constexpr const char* weights = "a number from 0.01 to 10000";
std::optional<double> parse_weight(std::string_view text);

inline constexpr const char* source_ports =
    "1 to 64 different ports from 49152 up, each a multiple of 16, such as 49152,49168";
std::optional<std::vector<std::uint16_t>> parse_source_ports(std::string_view text);

/// For a message about a link that is not there.
std::string links_of(const fabric::Topology& completed);

}  // namespace spindrift::config
