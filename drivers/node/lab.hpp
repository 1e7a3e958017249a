// An engine on an emulated fabric.
#pragma once

#include <deque>
#include <filesystem>

#include "net/dpdk/eal.hpp"
#include "net/lab/lab_ports.hpp"
#include "node/config/options.hpp"
#include "runtime/core_runtime.hpp"

namespace spindrift::node {

/// Lab hosts count up from 127.0.0.1.
wire::IpAddress lab_address(std::uint32_t host);
std::string lab_device_name(std::uint32_t host);
engine::DeviceConfig lab_device(const LabOptions& options, std::uint32_t host);

/// For a lab whose engines are yet to come.
void write_lab_sysfs(const LabOptions& options, const std::filesystem::path& root);

class Lab : NonMovable {
 public:
  struct Setup {
    std::filesystem::path scratch;
    fabric::PcapWriter* capture = nullptr;
    // If its hosts are shared with other processes.
    fabric::Trunk* trunk = nullptr;
    std::function<engine::Claim*(std::uint32_t host)> claim_on{};
  };

  Lab(const LabOptions& options, const Setup& setup);

  runtime::CoreRuntime& runtime() { return runtime_; }
  net::PortPoller& pollers() { return cables_; }
  const fabric::Fabric& fabric() const { return fabric_; }

 private:
  dpdk::Eal eal_;
  dpdk::MbufPool pool_;
  fabric::Fabric fabric_;
  dpdk::LabPorts cables_;
  std::deque<net::EmulatedResolver> networks_;
  runtime::CoreRuntime runtime_{1, runtime::Idle::sleep, engine::BufferLimits::growing()};
};

}  // namespace spindrift::node
