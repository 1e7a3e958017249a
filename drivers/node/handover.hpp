// How a daemon gets its directory and interfaces back: from its predecessor, which may still be
// ending, and from an engine that `run` has started meanwhile.
//
// Such an engine listens on a socket for each thing that it holds. It stops when root or its own
// user connects. A signal would not do, since the service may not send one to another user.
#pragma once

#include <filesystem>
#include <string>

#include "control/server.hpp"
#include "node/config/config.hpp"
#include "node/run_directory.hpp"

namespace spindrift::node {

// An engine that `run` has started calls these two.
void offer_directory(control::Server& server, const std::filesystem::path& directory);
void offer_interfaces(control::Server& server, const Config& config);
/// Returns whether the engine that serves there would give the directory up to a daemon.
bool is_offered(const std::filesystem::path& directory);

// A daemon calls these two. They throw if the holder has not gone within a few seconds.
RunDirectory take_directory(const std::filesystem::path& directory);
os::Descriptor take_interface(const std::string& interface);

}  // namespace spindrift::node
