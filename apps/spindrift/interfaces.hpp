// What a daemon and an engine in process both do in order to serve the host's interfaces.
#pragma once

#include "config.hpp"
#include "kernel/follower.hpp"

namespace spindrift::app {

void require_privilege();
/// As the kernel library's, but only warns if another holds it.
std::vector<os::Descriptor> hold_roce_port();
/// Without its XDP program.
ethdev::SharedLink::Plan shared_plan(const DeviceSettings& settings, const Config& config);
engine::Device& add_device(kernel::Follower& follower, const Config& config,
                           const DeviceSettings& settings, ethdev::Link& link);

/// Throws UsageError for what only a daemon can serve.
void check_for_in_process(const Config& config);
/// For an engine that is yet to come.
void write_interfaces_sysfs(const Config& config, const std::filesystem::path& root);

}  // namespace spindrift::app
