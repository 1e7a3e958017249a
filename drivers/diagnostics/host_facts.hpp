// These describe the host for a report, in lines that are fit for a terminal. None takes privilege.
#pragma once

#include <string>
#include <vector>

namespace spindrift::diagnostics {

std::string describe_versions();
/// Gives the processor, and the kernel's settings that a port depends on.
std::string describe_machine();
/// Gives each interface with its adapter, and then the adapters of these ports that DPDK owns.
std::string describe_interfaces(const std::vector<std::string>& dpdk_ports);

}  // namespace spindrift::diagnostics
