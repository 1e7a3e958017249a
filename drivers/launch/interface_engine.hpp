// Finds the engine that `run --iface` uses, and checks that a running one gives what was asked for.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "client/connection.hpp"
#include "node/config/config.hpp"
#include "node/in_process_directory.hpp"

namespace spindrift::launch {

/// Returns the directory that SPINDRIFT_RUN_DIR names, or else that of a daemon which serves the
/// interfaces, or else the one that this user has for the first of them.
std::filesystem::path directory_for_interfaces(const node::Config& wanted);

// These throw if the engine lacks an interface, or has another driver on it than was named.
void require_interfaces(client::Connection& engine, const std::filesystem::path& directory,
                        const node::Config& wanted);
void require_interfaces(const node::InProcessDirectory& engines, const node::Config& wanted);

/// An engine that `run` starts has no log, so this says at the end what it would have said.
void report_unverified_packets(const nlohmann::json& statistics);
/// Prints what the engine has found out in that time about peers that do not answer.
void report_diagnoses(const nlohmann::json& statistics, Duration since);

}  // namespace spindrift::launch
