// Devices on an emulated fabric.
#pragma once

#include <deque>
#include <filesystem>

#include "net/dpdk/eal.hpp"
#include "net/lab/lab_ports.hpp"
#include "node/backend.hpp"
#include "node/config/options.hpp"

namespace spindrift::node {

/// Lab hosts count up from 127.0.0.1.
wire::IpAddress lab_address(std::uint32_t host);
std::string lab_device_name(std::uint32_t host);
engine::DeviceConfig lab_device(const LabOptions& options, std::uint32_t host);

/// Describes the devices of a lab whose engines are yet to come.
void write_lab_sysfs(const LabOptions& options, const std::filesystem::path& root);

class LabBackend : public Backend {
 public:
  struct Setup {
    std::filesystem::path scratch;
    fabric::PcapWriter* capture = nullptr;
    // It is set if the lab's hosts are shared with other processes.
    fabric::Trunk* trunk = nullptr;
  };

  LabBackend(LabOptions options, const Setup& setup);

  void add_devices(runtime::CoreRuntime& runtime) final;
  std::vector<net::PortPoller*> pollers() final { return {&cables_}; }
  const fabric::Fabric* fabric() const final { return &fabric_; }
  Duration delay() const final { return options_.conditions.delay + options_.conditions.jitter; }

 private:
  /// Returns the right to a host that other processes may hold too, or null.
  virtual engine::Claim* claim_on(std::uint32_t /*host*/, runtime::PollLoop& /*loop*/) {
    return nullptr;
  }

  LabOptions options_;
  bool has_trunk_;
  dpdk::Eal eal_;
  dpdk::MbufPool pool_;
  fabric::Fabric fabric_;
  dpdk::LabPorts cables_;
  std::deque<net::EmulatedResolver> resolvers_;
};

}  // namespace spindrift::node
