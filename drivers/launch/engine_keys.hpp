// A command that asks for a key must never run on an engine that has none, or another.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "client/connection.hpp"
#include "node/config/config.hpp"
#include "node/in_process_directory.hpp"

namespace spindrift::launch {

/// This is what a command has asked of the engine's devices.
class WantedKeys {
 public:
  /// Throws UsageError if `--key` names a bad file. A configuration's files are left unread, since
  /// they may be only its daemon's.
  WantedKeys(const node::KeyFile& option, const std::optional<node::Config>& config);

  // These throw if the devices do not give it.
  void require_of(client::Connection& engine, const std::filesystem::path& directory) const;
  void require_of(const node::InProcessDirectory& engines) const;

 private:
  void require(const std::string& device, const std::vector<std::string>& ids,
               const std::filesystem::path& directory) const;

  std::vector<std::string> accepted_;
  std::vector<std::string> configured_;  // A configuration gives these devices a key.
  bool is_for_all_;
};

/// An engine that `run` starts has no log, so this says at the end whose keys did not match.
void report_key_troubles(const nlohmann::json& statistics);

}  // namespace spindrift::launch
