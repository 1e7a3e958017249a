#pragma once

#include "diagnostics/path_survey.hpp"
#include "inspect/fields.hpp"
#include "inspect/findings.hpp"
#include "inspect/link_check.hpp"

namespace spindrift::app::inspect {

/// Probes the peer from the first of the devices that has a route, and says what that shows.
void check_peer(Findings& findings, client::Connection& engine, const EngineHost& host,
                const Json& devices, const diagnostics::Peer& peer);
/// Takes one of a device's `peers`. Returns whether its key is a problem.
bool report_trouble(Findings& findings, const Json& peer);

}  // namespace spindrift::app::inspect
