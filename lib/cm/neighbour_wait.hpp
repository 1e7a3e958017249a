// As on Linux, an address is resolved only once the next hop to it has answered ARP or neighbour
// discovery, and is an error if that has not happened by the caller's timeout.
#pragma once

#include "base/intrusive_list.hpp"
#include "cm/connection.hpp"

namespace spindrift::cm {

class NeighbourWait final : public ListHook<NeighbourWait>, Timer {
 public:
  class Observer : public Interface {
   public:
    /// It destroys the wait, unless it throws for want of memory. It then hears again later.
    virtual void on_neighbour(const Connection::Path& path, bool has_answered) = 0;
  };

  NeighbourWait(Context& context, Observer& observer, const Connection::Path& path,
                Duration timeout);

  /// Some neighbour has answered, and it may be this one.
  void look_soon() { wake_by(context_.now); }

 private:
  void on_timer(Instant now) override;

  Context& context_;
  Observer& observer_;
  Connection::Path path_;
  Instant deadline_;
};

}  // namespace spindrift::cm
