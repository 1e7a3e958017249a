// This finds the running engine, and reads its statistics.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "abi/inspection.hpp"
#include "client/connection.hpp"

namespace spindrift::diagnostics {

using Json = nlohmann::ordered_json;

/// Returns where an engine should be, even if that is the system's and this user is barred from it.
std::filesystem::path expected_run_directory(
    const std::optional<std::filesystem::path>& configured);
/// Throws, naming `command`, if no engine answers or the only ones are inside programs.
client::Connection connect_to_engine(const char* command);
/// A named device leaves out the others and their clients. Throws UsageError if there is none such.
Json statistics(client::Connection& engine, const std::string& device,
                const abi::ReadStatistics& wanted = {});
/// Reads those of whatever serves the run directory.
Json statistics(const std::string& device, const abi::ReadStatistics& wanted);

/// Rethrows an engine's refusal to do something, in words.
[[noreturn]] void explain_refusal(const std::system_error& refusal, const char* command);

}  // namespace spindrift::diagnostics
