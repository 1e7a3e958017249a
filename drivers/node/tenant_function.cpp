#include "node/tenant_function.hpp"

#include <fmt/format.h>

#include "host/pci/vhost/vhost_function.hpp"

namespace spindrift::node {

TenantFunction::TenantFunction(const TenantSettings& settings, bool must_wait_for_dma_device)
    : settings_(settings), socket_(settings) {
  if (!must_wait_for_dma_device) open();
}

void TenantFunction::open() {
  os::Descriptor listener = os::duplicate(socket_.listener().get());
  try {
    function_ =
        pci::vhost::open_function(std::move(listener), {settings_.name, settings_.dma_device});
  } catch (const std::runtime_error& error) {
    if (settings_.dma_device.empty()) throw;
    throw std::runtime_error(
        fmt::format("{}: {}", settings_.origins.of("dma_device"), error.what()));
  }
}

void TenantFunction::start(control::Server& server, engine::Device& tenant, wire::CoreIndex core) {
  if (!function_) open();
  socket_.publish();
  relay_.emplace(server, tenant, core, std::move(function_));
  core_ = core;
}

bool has_same_function(const TenantSettings& running, const TenantSettings& next) {
  return running.vhost_user_socket == next.vhost_user_socket &&
         running.dma_device == next.dma_device && running.user == next.user &&
         running.group == next.group;
}

}  // namespace spindrift::node
