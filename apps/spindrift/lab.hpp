// An engine on an emulated fabric.
#pragma once

#include "options.hpp"
#include "service.hpp"

namespace spindrift::app {

/// Lab hosts count up from 127.0.0.1.
wire::IpAddress lab_address(std::uint32_t host);

void serve_lab(const LabOptions& options, Service service, os::Descriptor pcap);

}  // namespace spindrift::app
