// The shape of a fabric, and the names of its parts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spindrift::fabric {

enum class HostId : std::uint32_t {};
enum class Tier : std::uint8_t { host, leaf, spine, core };

struct Node {
  Tier tier = Tier::host;
  std::uint32_t index = 0;

  bool operator==(const Node&) const = default;
};

/// Both directions. It is written as "leaf0-spine3".
struct Cable {
  Node lower{};
  Node upper{};

  bool operator==(const Cable&) const = default;
  static std::optional<Cable> parse(std::string_view text);
};

std::string name_of(Node node);

/// Hosts hang on leaves. Each leaf of a pod is joined to each of its spines, and the nth spine of
/// every pod to the nth group of cores.
struct Topology {
  enum class Kind : std::uint8_t {
    paths,  // as a star, but with all of the delay before the switch
    star,
    leaf_spine,
    fat_tree,
  };

  Kind kind = Kind::paths;
  std::uint32_t hosts = 0;
  // completed() chooses those that are 0, so that the fabric does not block.
  std::uint32_t hosts_per_leaf = 0;
  std::uint32_t leaves_per_pod = 0;
  std::uint32_t spines_per_pod = 0;
  std::uint32_t cores_per_spine = 0;

  Topology completed() const;

  // The rest is for a completed one.
  std::uint32_t count(Tier tier) const;
  /// The tier at which paths part, if they do.
  Tier top() const;
  /// The links on the longest path.
  std::uint32_t diameter() const { return 2 * static_cast<std::uint32_t>(top()); }
  std::uint32_t links_between(std::uint32_t host, std::uint32_t other) const;
  std::vector<Node> above(Node node) const;
  bool has(const Cable& cable) const;
};

}  // namespace spindrift::fabric
