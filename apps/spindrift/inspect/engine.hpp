// Finding the engine, and reading what it says.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "abi/inspection.hpp"
#include "client/connection.hpp"

namespace spindrift::app::inspect {

using Json = nlohmann::ordered_json;

/// For what engines inside programs cannot do. `command` is named if there are only those.
client::Connection connect_to_engine(const char* command);
/// With only that device and its clients, if one is named. Throws UsageError if there is none such.
Json statistics(client::Connection& engine, const std::string& device,
                const abi::ReadStatistics& wanted = {});
/// The same, of whatever serves the run directory.
Json statistics(const std::string& device, const abi::ReadStatistics& wanted);

/// Fit for a terminal, and "-" for null.
std::string text(const Json& value);
/// Of an object's number. 0 if an earlier engine does not have it.
inline double number(const Json& object, const char* key) { return object.value(key, 0.0); }

inline bool is_emulated(const Json& device) { return device.value("driver", "") == "emulated"; }

/// Rethrows an engine's refusal to do something, in words.
[[noreturn]] void explain_refusal(const std::system_error& refusal, const char* command);

}  // namespace spindrift::app::inspect
