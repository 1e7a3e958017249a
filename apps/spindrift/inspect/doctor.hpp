// The doctor judges this host by a series of checks.
#pragma once

#include <filesystem>
#include <optional>

#include "diagnostics/path_survey.hpp"
#include "inspect/fields.hpp"
#include "inspect/findings.hpp"
#include "inspect/request.hpp"
#include "node/agent_record.hpp"
#include "node/config/config.hpp"

namespace spindrift::app::inspect {

class Examination {
 public:
  /// Throws UsageError for a bad configuration or peer.
  explicit Examination(const Request& request);

  /// Prints its findings as it goes.
  void run();

  Findings& findings() { return findings_; }
  const std::filesystem::path& directory() const { return directory_; }
  /// They are null unless an engine has answered.
  const Json& statistics() const { return statistics_; }

 private:
  void examine_agent(const node::AgentRecord& agent);

  std::string device_;
  std::optional<node::Config> config_;
  std::optional<diagnostics::Peer> peer_;
  std::filesystem::path directory_;
  Findings findings_;
  Json statistics_;
};

}  // namespace spindrift::app::inspect
