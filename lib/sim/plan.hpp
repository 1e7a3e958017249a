// Who sends to whom: a scenario's patterns, with their chances drawn.
#pragma once

#include <vector>

#include "base/random.hpp"
#include "sim/scenario.hpp"

namespace spindrift::sim {

struct Route {
  std::uint32_t traffic = 0;
  std::uint32_t from = 0;
  std::uint32_t to = 0;
};

struct Plan {
  /// A Poisson flow.
  struct Arrival {
    Duration time;
    std::uint32_t route;
    std::uint32_t size;
  };

  Plan(const Scenario& scenario, Random& random);

  std::vector<Route> routes;  // each has a connection before the start
  std::vector<Arrival> arrivals;
};

struct Amounts {
  double connections;
  double messages;
};
/// Roughly the most that the traffic can come to, without drawing it.
Amounts amounts_of(const Scenario& scenario, const Traffic& traffic);

}  // namespace spindrift::sim
