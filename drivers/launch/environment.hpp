// The variables that make stock libibverbs find an engine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace spindrift::launch {

using Variables = std::vector<std::pair<std::string, std::string>>;

/// What the devices answer as.
enum class Guise : std::uint8_t { own, efa };

/// Keeps what the user already preloads.
Variables client_variables(const std::filesystem::path& run_directory, Guise guise);
/// Of the command that this process is part of.
Guise present_guise();

std::filesystem::path xdp_program();
/// The engine as the provider loads it, for --in-process.
std::filesystem::path engine_library();

/// Under the shim, starts this program again without it: DPDK's own drivers may need the real
/// verbs, and an engine is forked from this process.
void leave_shim(char** arguments);

}  // namespace spindrift::launch
