// What an agent leaves in its run directory, by which commands tell it from a daemon.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace spindrift::node {

/// It stays while the agent is down, until something else serves there.
struct AgentRecord {
  /// Gives none unless the directory is an agent's.
  static std::optional<AgentRecord> in(const std::filesystem::path& directory);
  static void remove_from(const std::filesystem::path& directory);
  void write_in(const std::filesystem::path& directory) const;

  bool serves(uid_t user) const;
  /// Returns text such as "root and alice".
  std::string users_text() const;

  std::string function;
  std::vector<uid_t> users;  // Root is served too. It is empty until the first user has come.
};

/// Throws if the directory is an agent's. The reason follows "whose engine is on a card, ".
void refuse_on_agent(const std::filesystem::path& directory, const char* what, const char* reason);

}  // namespace spindrift::node
