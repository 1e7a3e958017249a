#include "fabric/topology.hpp"

#include <algorithm>
#include <array>

#include "base/quantity.hpp"

namespace spindrift::fabric {
namespace {

constexpr std::array<std::string_view, 4> tier_names{"host", "leaf", "spine", "core"};

std::optional<Node> parse_node(std::string_view text) {
  for (std::size_t tier = 0; tier < tier_names.size(); ++tier) {
    if (!text.starts_with(tier_names[tier])) continue;
    const auto index = parse_count(text.substr(tier_names[tier].size()));
    if (index && *index <= UINT32_MAX)
      return Node{static_cast<Tier>(tier), static_cast<std::uint32_t>(*index)};
  }
  return {};
}

std::uint32_t groups_of(std::uint32_t count, std::uint32_t size) {
  return static_cast<std::uint32_t>((std::uint64_t{count} + size - 1) / size);
}

}  // namespace

std::optional<Cable> Cable::parse(std::string_view text) {
  const std::size_t dash = text.find('-');
  if (dash == std::string_view::npos) return {};
  const auto first = parse_node(text.substr(0, dash));
  const auto second = parse_node(text.substr(dash + 1));
  if (!first || !second) return {};
  return first->tier < second->tier ? Cable{*first, *second} : Cable{*second, *first};
}

std::string name_of(Node node) {
  return std::string{tier_names.at(static_cast<std::size_t>(node.tier))} +
         std::to_string(node.index);
}

Tier Topology::top() const {
  if (kind == Kind::fat_tree) return Tier::core;
  return kind == Kind::leaf_spine ? Tier::spine : Tier::leaf;
}

Topology Topology::completed() const {
  if (top() == Tier::leaf) return {kind, hosts, UINT32_MAX, 1, 0, 0};
  // Switches of 2n ports make a fat tree of 2n^3 hosts.
  std::uint32_t n = 1;
  while ((kind == Kind::fat_tree ? 2 * n * n * n : n * n) < hosts) ++n;
  Topology full = *this;
  const auto choose = [](std::uint32_t& field, std::uint32_t value) {
    if (field == 0) field = value;
  };
  choose(full.hosts_per_leaf, kind == Kind::leaf_spine && hosts <= 2 ? 1 : n);
  choose(full.spines_per_pod, std::max(full.hosts_per_leaf, 2U));
  choose(full.leaves_per_pod, kind == Kind::fat_tree ? n : full.count(Tier::leaf));
  if (kind == Kind::fat_tree) choose(full.cores_per_spine, full.leaves_per_pod);
  return full;
}

std::uint32_t Topology::count(Tier tier) const {
  const std::uint32_t leaves = std::max(groups_of(hosts, hosts_per_leaf), 1U);
  switch (tier) {
    case Tier::host: return hosts;
    case Tier::leaf: return leaves;
    case Tier::spine: return groups_of(leaves, leaves_per_pod) * spines_per_pod;
    case Tier::core: break;
  }
  return spines_per_pod * cores_per_spine;
}

std::uint32_t Topology::links_between(std::uint32_t host, std::uint32_t other) const {
  const std::uint32_t leaf = host / hosts_per_leaf;
  const std::uint32_t other_leaf = other / hosts_per_leaf;
  if (leaf == other_leaf) return 2;
  return leaf / leaves_per_pod == other_leaf / leaves_per_pod ? 4 : 6;
}

std::vector<Node> Topology::above(Node node) const {
  if (node.tier == Tier::host) return {{Tier::leaf, node.index / hosts_per_leaf}};
  std::vector<Node> nodes;
  if (node.tier == Tier::leaf) {
    for (std::uint32_t each = 0; each < spines_per_pod; ++each)
      nodes.push_back({Tier::spine, node.index / leaves_per_pod * spines_per_pod + each});
  } else if (node.tier == Tier::spine) {
    for (std::uint32_t each = 0; each < cores_per_spine; ++each)
      nodes.push_back({Tier::core, node.index % spines_per_pod * cores_per_spine + each});
  }
  return nodes;
}

bool Topology::has(const Cable& cable) const {
  return cable.lower.index < count(cable.lower.tier) &&
         std::ranges::count(above(cable.lower), cable.upper) > 0;
}

}  // namespace spindrift::fabric
