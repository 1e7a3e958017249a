// These are the product's own values and settings that options, configurations and scenarios share.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

#include "config/setting.hpp"
#include "fabric/topology.hpp"
#include "spray/path_settings.hpp"

namespace spindrift::config {

Syntax<BitRate> link_rate();
Syntax<double> weight();
Syntax<std::vector<std::uint16_t>> source_ports();

/// Describes the links that there are, for a message about one that is not.
std::string links_of(const fabric::Topology& completed);

/// A file's `version` must be this one, and so is stored nowhere.
template <class Target>
Setting<Target> version_setting(int version) {
  return {"version", std::to_string(version),
          [version](Target& /*target*/, const std::string& text) {
            return parse_count(text) == version;
          }};
}

// Each of the rest is both an option and a key. `field` picks its member out of the target.

template <class Target>
Setting<Target> rate_setting(auto field) {
  return {{"rate", "--rate", "RATE", "Speed of each host's link (unlimited)"}, link_rate(), field};
}

template <class Target>
Setting<Target> delay_setting(auto field, const char* max) {
  return {{"delay", "--delay", "TIME", "One-way delay"}, time("0", max), field};
}

template <class Target>
Setting<Target> jitter_setting(auto field, const char* max) {
  return {{"jitter", "--jitter", "TIME", "Up to this much more delay, which reorders across paths"},
          time("0", max),
          field};
}

template <class Target>
Setting<Target> loss_setting(auto field) {
  return {{"loss", "--loss", "P%", "Share of frames dropped"}, percentage(), field};
}

template <class Target>
Setting<Target> topology_setting(auto field) {
  using Kind = fabric::Topology::Kind;
  return {
      {"topology", "--topology", "NAME",
       "Switches between the hosts; --delay is then of each link"},
      choice<Kind>(
          {{"star", Kind::star}, {"leaf-spine", Kind::leaf_spine}, {"fat-tree", Kind::fat_tree}}),
      field};
}

template <class Target>
Setting<Target> seed_setting(auto field) {
  return {{"seed", "--seed", "N", "Seed of the fabric's chances (random)"},
          parsed("a whole number from 0 to 2^64 - 1", parse_count),
          field};
}

template <class Target>
Setting<Target> mtu_setting(auto field) {
  const Choices<ibv_mtu> mtus{{"256", IBV_MTU_256},
                              {"512", IBV_MTU_512},
                              {"1024", IBV_MTU_1024},
                              {"2048", IBV_MTU_2048},
                              {"4096", IBV_MTU_4096}};
  return {{"mtu", "--mtu", "N", "RoCE MTU ({})"}, choice(mtus), field};
}

template <class Target>
Setting<Target> transport_setting(auto field, Case letters) {
  return {{"transport", "--transport", "auto|plain",
           "Spray where the peer can, or only standard RoCEv2 ({})"},
          choice<bool>({{"auto", true}, {"plain", false}}, letters),
          field};
}

template <class Target>
Setting<Target> path_policy_setting(auto field) {
  using spray::PathPolicy;
  const Choices<PathPolicy> policies{{"adaptive", PathPolicy::adaptive},
                                     {"oblivious", PathPolicy::oblivious},
                                     {"single", PathPolicy::single},
                                     {"pinned", PathPolicy::pinned}};
  return {{"path_policy", "--path-policy", "NAME", "How packets are spread over paths ({})"},
          choice(policies),
          field};
}

template <class Target>
Setting<Target> source_ports_setting(auto field) {
  return {{"source_ports", "--source-ports", "P0,P1,...", "The only UDP source ports to use"},
          source_ports(),
          field};
}

}  // namespace spindrift::config
