// Apart from cm_host.hpp, because the fuzzers use that without Catch.
#pragma once

#include "sim/cm_host.hpp"
#include "support/catch.hpp"

namespace spindrift::sim {

/// The application's next event must come within the limit, and be of that type.
inline cm::Event await_event(World& world, CmApplication& application, cm::EventType type,
                             Duration limit = 1s) {
  REQUIRE(world.run_until([&] { return !application.empty(); }, limit));
  cm::Event event = application.next();
  REQUIRE(event.type == type);
  return event;
}

}  // namespace spindrift::sim
