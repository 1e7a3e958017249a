// The backends of an engine inside an application. Both start DPDK, which makes a directory in
// `scratch`.
#pragma once

#include <filesystem>
#include <memory>

#include "node/backend.hpp"
#include "node/in_process_directory.hpp"

namespace spindrift::node {

std::unique_ptr<Backend> join_lab(const InProcessDirectory& shared,
                                  const std::filesystem::path& scratch);

/// Throws EBUSY, without starting DPDK, if another process holds one of the interfaces.
std::unique_ptr<Backend> take_interfaces(const InProcessDirectory& shared,
                                         const std::filesystem::path& scratch);

}  // namespace spindrift::node
