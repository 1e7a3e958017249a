// A host whose memory is reached only by copies that end later, as across PCIe. It has a tenant's
// device on one core, where all its sessions are.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "engine/device.hpp"
#include "memory/copy_engine.hpp"

namespace spindrift::engine {

class HostInterface : NonMovable {
 public:
  using Ticket = std::uint64_t;

  /// The control thread constructs and destroys it. It must outlive its sessions, and the device
  /// must outlive it. The core calls `on_settled`, which must not wait.
  HostInterface(Device& device, CoreIndex core, memory::CopyEngine& engine,
                std::function<void()> on_settled);
  ~HostInterface();

  // One other thread, which speaks for the host, calls these. None of them waits.

  /// Has the core fetch all that has been posted, take in what has arrived, finish its copies and
  /// post their completions. The device then stands still until resume(). A session's requests,
  /// apart from queries, and its end need that, so that the control thread never waits for a host.
  Ticket settle();
  bool has_settled(Ticket ticket) const;
  void resume();
  /// From now on no copy begins for any present session, which may then end without settle().
  void abandon();

  /// Any thread may call this, for a doorbell or for a transfer that was put off.
  void wake();
};

}  // namespace spindrift::engine
