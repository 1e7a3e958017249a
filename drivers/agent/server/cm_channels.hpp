// Programs' sockets for their rdma_cm channels, which work as in control/cm_channels.hpp. The
// channels themselves are on the card, which says whether each has events.
#pragma once

#include <map>
#include <vector>

#include "os/poller.hpp"

namespace spindrift::agent {

class CmChannels : NonMovable {
 public:
  /// The card knows a channel by this. It is never 0.
  using Number = std::uint32_t;

  /// The descriptor is readable when reap() has work.
  const os::Descriptor& closures() const { return poller_.descriptor(); }

  /// Returns the program's socket.
  os::Descriptor open();
  /// Throws EBADF unless the socket is a channel's.
  Number find(const os::Descriptor& application_end) const;
  void set_filled(Number number, bool is_filled);
  /// Takes the socket's byte back if the channel is still there, and its last event has gone.
  void update(Number number, const os::Descriptor& application_end);
  /// Forgets the channels that have been closed, and returns them.
  std::vector<Number> reap();
  /// Each program then finds that its device has been removed.
  void close_all();

 private:
  struct Channel {
    Channel(os::Poller& poller, os::Descriptor socket, Number number, os::FileId theirs)
        : our_end(poller, std::move(socket), number), application_end(std::move(theirs)) {}

    os::Poller::Watch our_end;
    os::FileId application_end;
    bool is_filled = false;
    bool is_readable = false;
  };

  os::Poller poller_;
  std::map<Number, Channel> channels_;
  std::map<os::FileId, Number> numbers_;
  Number last_ = 0;
};

}  // namespace spindrift::agent
