#include "config/values.hpp"

namespace spindrift::config {
namespace {

std::optional<BitRate> parse_link_rate(std::string_view text) {
  const auto rate = parse_rate(text);
  const bool is_plausible =
      rate && rate->bits_per_second() >= 1e6 && rate->bits_per_second() <= 1e13;
  return is_plausible ? rate : std::nullopt;
}

std::optional<double> parse_weight(std::string_view text) {
  const auto value = parse_number(text);
  return value && *value >= 0.01 && *value <= 10'000 ? value : std::nullopt;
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

}  // namespace

Syntax<BitRate> link_rate() {
  return {"bits per second from 1M to 10T, such as 10G or 500Mbit/s", parse_link_rate};
}

Syntax<double> weight() { return {"a number from 0.01 to 10000", parse_weight}; }

Syntax<std::vector<std::uint16_t>> source_ports() {
  return {"1 to 64 different ports from 49152 up, each a multiple of 16, such as 49152,49168",
          parse_source_ports, Form::joined};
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
