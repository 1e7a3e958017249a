// A host whose memory is reached only by transfers that end later, as across PCIe. It has a
// tenant's device on one core, where all its sessions are.
//
// The device's frames wait here until a round of fetches that began after their arrival is over. So
// a message finds any receive that was posted before it came, and the transport never has to wait
// for one. They also wait while the host is slow, which bounds the buffers that it can tie up.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "base/ring_deque.hpp"
#include "engine/device.hpp"
#include "engine/host_session.hpp"
#include "memory/transfers.hpp"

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
  bool has_settled(Ticket ticket) const { return settled_ >= ticket; }
  void resume();
  /// From now on no copy begins for any present session, which may then end without settle().
  void abandon();

  /// Any thread may call this, for a doorbell or for a transfer that was put off.
  void wake();

  // Sessions use these.

  DeviceSlice& device() const { return device_; }
  memory::Transfers& transfers() { return transfers_; }
  /// One queue serves all sessions, and their XRC receivers.
  transport::CopyQueue& copies() { return copies_; }
  /// Messages call these three.
  void add(HostSession& session);
  /// Returns whether no copy or transfer is pending, as is so at once after settle().
  bool quiesce();
  /// Until this call, or until quiesce() has succeeded, no new work begins.
  void end_quiet();

  // The core calls these. Those that are steps of a burst return whether they did anything.

  void hold(wire::Packet frame);
  bool fetch();
  bool run_copies();
  bool post();
  Instant next_deadline() const;
  bool has_mail() const { return has_mail_; }

 private:
  enum class Phase : std::uint8_t {
    running,
    catching_up,  // It waits for a round of fetches, and takes in the frames that had come before.
    draining,
    still,
  };

  Core& core() const { return device_.core(); }
  void tell_core();
  void read_mail();
  static void lose(HostSession& session);
  void lose_all();
  /// Returns whether the step's round is over.
  bool advance(HostSession& session, auto& step);
  bool is_open() const { return phase_ <= Phase::catching_up && quiet_wanted_since_ == never; }
  bool is_backed_up() const;
  bool is_quiet() const;
  bool wants_everyone() const { return held_.size() > admitted_ || needs_round_; }
  void begin_round();
  void advance_round();
  void admit_frames();
  bool advance_posting(bool may_begin);
  bool end_failing_sessions();
  bool has_changes() const;
  void advance_phase();

  DeviceSlice& device_;
  std::function<void()> on_settled_;
  memory::Transfers transfers_;
  transport::CopyQueue copies_;
  IntrusiveList<HostSession> sessions_;

  RingDeque<wire::Packet> held_;
  std::size_t held_room_ = 0;
  std::size_t admitted_ = 0;  // So many of those frames came before a round that is over.
  std::size_t in_round_ = 0;  // So many more came before the present one.
  bool is_in_round_ = false;
  bool needs_round_ = false;
  Instant next_round_ = never;

  Phase phase_ = Phase::running;
  Ticket serving_ = 0;
  Instant quiet_wanted_since_ = never;

  alignas(abi::cache_line) std::atomic<bool> has_mail_ = false;
  std::atomic<bool> is_woken_ = false;
  std::atomic<Ticket> asked_ = 0;
  std::atomic<Ticket> resumed_ = 0;  // The tickets up to this one have been resumed from.
  std::atomic<Ticket> settled_ = 0;
};

}  // namespace spindrift::engine
