// One of an engine's sockets, and what those who come in through it may use: a tenant's device
// alone, or all that are no tenant's.
#pragma once

#include <memory>

#include "control/cm_channels.hpp"
#include "engine/engine.hpp"
#include "monitor/failure_log.hpp"

namespace spindrift::control {

class ControlListener : NonMovable {
 public:
  struct Tags {
    std::uint64_t listener;
    std::uint64_t cm_closures;
  };

  ControlListener(engine::Engine& engine, engine::Device* tenant, os::Descriptor listener,
                  os::Poller& poller, Tags tags, monitor::FailureLog::Scope logged)
      : tenant_(tenant),
        failures_(logged),
        tags_(tags),
        listener_(std::make_unique<os::Poller::Watch>(poller, std::move(listener), tags.listener)),
        cm_channels_(tenant != nullptr ? tenant->manager() : engine.cm(), sockets()),
        cm_closures_(poller, os::duplicate(cm_channels_.closures().get()), tags.cm_closures) {}

  /// Returns null for the engine's own socket.
  const engine::Device* tenant() const { return tenant_; }
  bool leads_to(const engine::Device& device) const {
    return tenant_ != nullptr ? &device == tenant_ : !device.is_tenant();
  }

  const os::Descriptor& listener() const { return listener_->descriptor(); }
  bool has_tag(std::uint64_t tag) const {
    return tag == tags_.listener || tag == tags_.cm_closures;
  }
  /// Those who have come in already stay.
  void replace_listener(os::Poller& poller, os::Descriptor listener) {
    listener_ = std::make_unique<os::Poller::Watch>(poller, std::move(listener), tags_.listener);
  }
  Quota& sockets() { return tenant_ != nullptr ? tenant_->quotas().sockets : own_sockets_; }
  monitor::FailureLog& failures() { return failures_; }
  CmChannels& cm_channels() { return cm_channels_; }
  const CmChannels& cm_channels() const { return cm_channels_; }

 private:
  engine::Device* tenant_;
  monitor::FailureLog failures_;
  Quota own_sockets_;
  Tags tags_;
  std::unique_ptr<os::Poller::Watch> listener_;
  CmChannels cm_channels_;
  os::Poller::Watch cm_closures_;
};

}  // namespace spindrift::control
