#include "config/values.hpp"

#include <cctype>

namespace spindrift::config {

std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::string one_of(std::vector<std::string> choices) {
  if (choices.size() < 2) return choices.empty() ? "none" : choices.front();
  const std::string last = std::move(choices.back());
  choices.pop_back();
  return fmt::format("{} or {}", fmt::join(choices, ", "), last);
}

std::vector<std::string> items_of(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    items.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

Choices<ibv_mtu> mtus() {
  return {{"256", IBV_MTU_256},
          {"512", IBV_MTU_512},
          {"1024", IBV_MTU_1024},
          {"2048", IBV_MTU_2048},
          {"4096", IBV_MTU_4096}};
}

Choices<spray::PathPolicy> path_policies() {
  using enum spray::PathPolicy;
  return {{"adaptive", adaptive}, {"oblivious", oblivious}, {"single", single}, {"pinned", pinned}};
}

Choices<fabric::Topology::Kind> topologies() {
  using enum fabric::Topology::Kind;
  return {{"star", star}, {"leaf-spine", leaf_spine}, {"fat-tree", fat_tree}};
}

std::optional<BitRate> parse_link_rate(std::string_view text) {
  const auto rate = parse_rate(text);
  const bool is_plausible =
      rate && rate->bits_per_second() >= 1e6 && rate->bits_per_second() <= 1e13;
  return is_plausible ? rate : std::nullopt;
}

std::optional<double> parse_weight(std::string_view text) {
  const auto weight = parse_number(text);
  return weight && *weight >= 0.01 && *weight <= 10'000 ? weight : std::nullopt;
}

std::optional<std::vector<std::uint16_t>> parse_source_ports(std::string_view text) {
  std::vector<std::uint16_t> ports;
  for (const std::string& item : items_of(text)) {
    const std::uint64_t port = parse_count(item).value_or(0);
    if (port < wire::first_source_port || port > UINT16_MAX || port % wire::max_cores != 0 ||
        std::ranges::count(ports, port) > 0 || ports.size() == spray::max_paths) {
      return {};
    }
    ports.push_back(static_cast<std::uint16_t>(port));
  }
  return ports;
}

std::string links_of(const fabric::Topology& completed) {
  using enum fabric::Tier;
  std::vector<std::string> examples;
  for (const fabric::Tier tier : {host, leaf, spine}) {
    if (tier == completed.top()) break;
    const fabric::Node last{tier, completed.count(tier) - 1};
    examples.push_back(name_of(last) + "-" + name_of(completed.above(last).back()));
  }
  return "a link of this fabric, up to " + one_of(examples);
}

}  // namespace spindrift::config
