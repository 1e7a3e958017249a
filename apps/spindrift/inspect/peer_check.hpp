#pragma once

#include "inspect/engine.hpp"
#include "inspect/findings.hpp"
#include "inspect/path_survey.hpp"

namespace spindrift::app::inspect {

/// Probes the peer from the first of the devices that has a route, and says what that shows.
void check_peer(Findings& findings, client::Connection& engine, const Json& devices,
                const Peer& peer);

}  // namespace spindrift::app::inspect
