// The doctor's checks of a host whose engine is on a card.
#pragma once

#include <filesystem>

#include "inspect/fields.hpp"
#include "inspect/findings.hpp"
#include "node/agent_record.hpp"

namespace spindrift::app::inspect {

/// Checks the agent, whom it serves, the card and the memlock limit. Returns the card's statistics,
/// or null if they cannot be had.
Json check_agent(Findings& findings, const std::filesystem::path& directory,
                 const node::AgentRecord& agent, const std::string& device);
/// The card's interfaces are out of sight, and only its operator can mend them.
void check_link_on_card(Findings& findings, const Json& device);

}  // namespace spindrift::app::inspect
