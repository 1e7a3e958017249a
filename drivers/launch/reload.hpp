// Both ends of `spindrift reload`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "control/server.hpp"
#include "node/interface_backend.hpp"

namespace spindrift::launch {

/// The daemon reads what its options name again, and logs the outcome.
control::Reloaded reload_daemon(node::InterfaceBackend& backend, const node::DaemonOptions& options,
                                const abi::Reload& request);

/// Asks the daemon of that directory, which must have been started with `file` if that is given.
/// Returns a line for each change. Throws UsageError if the configuration is bad.
std::string ask_for_reload(const std::filesystem::path& directory,
                           const std::optional<std::string>& file);

}  // namespace spindrift::launch
