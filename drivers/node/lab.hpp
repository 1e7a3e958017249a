// An engine on an emulated fabric.
#pragma once

#include <deque>
#include <filesystem>

#include "control/crew.hpp"
#include "ethdev/eal.hpp"
#include "ethdev/lab_network.hpp"
#include "node/config/options.hpp"

namespace spindrift::app {

/// Lab hosts count up from 127.0.0.1.
wire::IpAddress lab_address(std::uint32_t host);
std::string lab_device_name(std::uint32_t host);
engine::DeviceConfig lab_device(const LabOptions& options, std::uint32_t host);

/// For a lab whose engines are yet to come.
void write_lab_sysfs(const LabOptions& options, const std::filesystem::path& root);

class Lab : Pinned {
 public:
  struct Setup {
    std::filesystem::path scratch;
    fabric::PcapWriter* capture = nullptr;
    // If its hosts are shared with other processes.
    fabric::Trunk* trunk = nullptr;
    std::function<engine::Claim*(std::uint32_t host)> claim_on{};
  };

  Lab(const LabOptions& options, const Setup& setup);

  control::Crew& crew() { return crew_; }
  engine::Wiring& wiring() { return cables_; }
  const fabric::Fabric& fabric() const { return fabric_; }

 private:
  ethdev::Eal eal_;
  ethdev::MbufPool pool_;
  fabric::Fabric fabric_;
  ethdev::LabNetwork cables_;
  std::deque<engine::EmulatedNetwork> networks_;
  control::Crew crew_{1, control::Idle::sleep, engine::BufferLimits::growing()};
};

}  // namespace spindrift::app
