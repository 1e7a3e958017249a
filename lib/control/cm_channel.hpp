#pragma once

#include <array>

#include "cm/manager.hpp"
#include "os/poller.hpp"

namespace spindrift::control {

/// An application's rdma_cm event channel. The events wait here, and the application has a socket
/// that holds one byte while there are any. The engine keeps no copy of that socket, so it sees
/// when the last one is closed; each command brings a copy, which also shows the right to use it.
class CmChannel final : public cm::EventQueue {
 public:
  CmChannel(cm::Manager& manager, os::Poller& poller, os::Descriptor our_end, std::uint64_t tag)
      : manager_(manager), our_end_(poller, std::move(our_end), tag) {}
  ~CmChannel() override { manager_.destroy_all(*this); }

  /// Our end, and the application's.
  static std::array<os::Descriptor, 2> make_sockets();
  const os::Descriptor& socket() const { return our_end_.descriptor(); }
  /// Takes the byte back if the last event has gone.
  void update(const os::Descriptor& application_end);

 private:
  void on_push() override;

  cm::Manager& manager_;
  os::Poller::Watch our_end_;
  bool is_readable_ = false;
};

}  // namespace spindrift::control
