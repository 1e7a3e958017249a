// Reads one core's sockets, and makes frames of their datagrams.
//
// A poll that finds nothing is one system call. While only one socket is busy it is read directly,
// and epoll is asked about the others every few polls. A poll is left out where it would most
// likely find nothing and would delay a message. The core may sleep at any time, since the
// descriptor stays readable.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <list>
#include <span>

#include "net/socket/listener.hpp"
#include "os/poller.hpp"
#include "wire/frame.hpp"

namespace spindrift::net {

class Receiver : NonMovable {
 public:
  enum class Kind : std::uint8_t { udp, raw };

  Receiver(wire::PacketPool& pool, std::uint16_t udp_port);

  void add(os::Descriptor socket, const Inlet& inlet, Kind kind);
  void remove(const Inlet& inlet);
  /// This is the last call in the child of a fork, which must not keep the UDP port.
  void forsake() noexcept;

  std::size_t receive(std::span<wire::Packet> frames);
  /// The descriptor is readable while a datagram waits.
  const os::Descriptor& descriptor() const { return poller_.descriptor(); }
  /// Leaves out the polls of the next two bursts, unless it has not polled since it last did that.
  void put_off();
  void before_sleep();

 private:
  /// A batch is small, so that the runs of one poll are still in the cache when they are stored.
  static constexpr std::size_t max_batch = 8;
  static constexpr std::size_t max_bytes_per_poll = max_batch * wire::run_room * 3 / 4;

  struct Source {
    Source(os::Poller& poller, os::Descriptor socket, const Inlet& its_inlet, Kind its_kind)
        : watch(poller, std::move(socket), reinterpret_cast<std::uintptr_t>(this)),
          inlet(its_inlet),
          kind(its_kind) {}

    os::Poller::Watch watch;
    Inlet inlet;
    Kind kind;
  };
  /// What a message's header points to.
  struct Slot {
    wire::Packet buffer;  // It has room for a whole run, since the size is not known beforehand.
    sockaddr_in6 peer;
    iovec payload;
    alignas(cmsghdr) std::array<std::byte, 128> control;
  };
  /// What one poll may still take.
  struct Allowance {
    std::span<wire::Packet> frames;
    std::size_t bytes = 0;  // So many have been read so far.

    bool is_spent() const { return frames.empty() || bytes >= max_bytes_per_poll; }
  };

  void read_all_ready(Allowance& allowance);
  /// Makes one system call, and returns whether the socket may have more.
  bool read(const Source& source, std::size_t wanted, Allowance& allowance);
  /// Returns how many of the first slots have a buffer.
  std::size_t fill_slots(std::size_t wanted);
  wire::Packet take_frame(const Source& source, std::size_t slot);

  wire::PacketPool& pool_;
  std::uint16_t udp_port_;
  os::Poller poller_;
  std::list<Source> sources_;
  std::array<Slot, max_batch> slots_{};
  std::array<mmsghdr, max_batch> headers_{};
  const Source* last_busy_ = nullptr;
  bool is_steady_ = false;  // epoll has found only `last_busy_` ready, twice running.
  unsigned direct_reads_left_ = 0;
  unsigned polls_to_skip_ = 0;
  bool may_put_off_ = true;
  bool has_slept_ = false;
  std::size_t first_turn_ = 0;
};

}  // namespace spindrift::net
