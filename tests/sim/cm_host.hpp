// An rdma_cm application on a simulated host.
#pragma once

#include "sim/world.hpp"

namespace spindrift::sim {

class CmApplication final : public cm::EventQueue {
 public:
  static constexpr std::uint16_t port = 7471;

  explicit CmApplication(Host& host) : manager(host.engine().cm()), address(host.address()) {}
  ~CmApplication() override { manager.destroy_all(*this); }

  cm::Identifier& listen(cm::PortSpace space = cm::PortSpace::tcp, std::uint32_t backlog = 0) {
    cm::Identifier& listener = manager.create(*this, space, IBV_QPT_RC, 1);
    listener.bind({wire::IpAddress::v4(0), port});
    listener.listen(backlog);
    return listener;
  }

  /// Its two events are discarded.
  cm::Identifier& connect(const wire::IpAddress& to, const cm::Parameters& parameters = {},
                          cm::PortSpace space = cm::PortSpace::tcp) {
    cm::Identifier& identifier = manager.create(*this, space, IBV_QPT_RC, 1);
    identifier.resolve_address({}, {to, port}, 2s);
    identifier.resolve_route();
    remove_those_of(identifier, [](const cm::Event& /*any*/) { return true; });
    identifier.connect(parameters);
    return identifier;
  }

  cm::Event next() { return manager.read_event(*this).event; }

  cm::Manager& manager;
  wire::IpAddress address;

 private:
  void on_push() override {}
};

}  // namespace spindrift::sim
