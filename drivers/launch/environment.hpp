// The variables that make stock libibverbs find an engine, and libraries use its devices.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace spindrift::launch {

using Variables = std::vector<std::pair<std::string, std::string>>;

/// The kind of adapter that the devices claim to be.
enum class Guise : std::uint8_t { own, efa };

/// The variables keep what the user already preloads, and the user's own settings for libraries.
Variables client_variables(const std::filesystem::path& run_directory, Guise guise);
/// Returns the guise of the command that this process is part of.
Guise present_guise();

std::filesystem::path xdp_program();
/// Returns the path of the library that the provider loads for --in-process.
std::filesystem::path engine_library();

/// Under the shim, starts this program again without it: DPDK's own drivers may need the real
/// verbs, and an engine is forked from this process.
void leave_shim(char** arguments);

}  // namespace spindrift::launch
