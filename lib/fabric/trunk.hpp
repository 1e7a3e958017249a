// Carries frames between lab hosts that are in different processes, through shared memory.
//
// Each ordered pair of hosts has a ring with one writer and one reader. A burst appears with a
// single store after all its bytes, and no lock is ever waited for. So a process may be killed at
// any moment, and the next to hold its host carries on from what the rings show.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <vector>

#include "fabric/fabric.hpp"
#include "os/mapping.hpp"

namespace spindrift::fabric {

class Trunk : NonMovable {
 public:
  /// Each has a DPDK port, and this is the usual limit on those.
  static constexpr std::uint32_t max_hosts = 32;

  /// Returns its memory, which has no name, so that nothing is left of it however the lab ends. Its
  /// bells are in the directory.
  static os::Descriptor create(const std::filesystem::path& directory, std::uint32_t hosts);
  Trunk(os::Descriptor file, const std::filesystem::path& directory, std::uint32_t hosts);

  /// Since it was created.
  Duration age() const;

  /// A claim ends with its process, and is not inherited.
  bool claim(HostId host);
  void release(HostId host);
  bool holds(HostId host) const { return host_at(host).is_held; }
  /// If it is another process.
  std::optional<pid_t> holder_of(HostId host) const;

  enum class Outcome : std::uint8_t { sent, wait, dropped };
  /// A full ring makes the sender wait, unless its reader has long stood still.
  Outcome send(HostId to, wire::ByteView frame, Instant now);
  /// Lets readers see what was sent, and wakes those that sleep.
  void flush();
  /// Returns how many frames it gave. A frame that the pool has no room for is lost.
  std::size_t receive(HostId host, wire::PacketPool& pool, std::span<wire::Packet> frames);

  /// Has an edge when a frame comes for a host that has fallen asleep.
  const os::Descriptor& bell(HostId host) const { return host_at(host).bell; }
  /// For all hosts that are held. Returns false if a frame is waiting.
  bool fall_asleep();

 private:
  struct Header;
  struct Ring;
  struct Host {
    os::Descriptor bell;
    bool is_held = false;
    std::uint64_t sleep_rung = 0;
    // Of the ring that leads to it from our seat.
    std::uint64_t written = 0;
    std::uint64_t first = 0;         // of the frames since the last flush
    std::uint64_t first_length = 0;  // 0 if there are none
    std::uint64_t known_read = 0;
    Instant full_since = never;
  };

  const Host& host_at(HostId host) const { return hosts_[static_cast<std::size_t>(host)]; }
  Header& header() const;
  Ring& ring(std::size_t from, std::size_t to) const;
  bool set_lock(HostId host, short type) const;
  void take_seat();

  os::Descriptor file_;
  os::Mapping memory_;
  std::vector<Host> hosts_;
  std::size_t seat_ = 0;  // the first host that is held, whose rings carry all that we send
  std::size_t turn_ = 0;
};

}  // namespace spindrift::fabric
