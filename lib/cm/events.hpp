// These are the events by which rdma_cm informs an application.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "base/handle_table.hpp"
#include "base/intrusive_list.hpp"
#include "base/non_movable.hpp"
#include "wire/address.hpp"

namespace spindrift::cm {

/// The numbers are those of librdmacm's rdma_cm_event_type.
enum class EventType : std::uint8_t {
  address_resolved = 0,
  address_error = 1,
  route_resolved = 2,
  connect_request = 4,
  connect_response = 5,
  unreachable = 7,
  rejected = 8,
  established = 9,
  disconnected = 10,
  multicast_join = 12,
  time_wait_exit = 15,
};

/// These mirror rdma_conn_param. In an event the two depths are swapped, since one end's initiator
/// depth needs the other's responder resources (12.7.29, 12.7.30).
struct Parameters {
  std::uint32_t qp = 0;
  std::uint32_t qkey = 0;
  std::uint8_t has_srq = 0;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t flow_control = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry_count = 0;
  std::vector<std::uint8_t> private_data{};
};

class Identifier;

struct Event {
  EventType type{};
  int status = 0;
  Parameters parameters{};
  wire::IpAddress destination{};  // Only datagram events have it.
  Identifier* owner = nullptr;    // For a connection request, this is the listener.
  Identifier* subject = nullptr;  // For a connection request, this is the new identifier.
  Handle membership = 0;          // Only a multicast join has it.
};

/// A queue holds the events that an application has yet to read, and the identifiers that they may
/// be for.
class EventQueue : public Interface {
 public:
  bool empty() const { return events_.empty(); }

  void push(Event event) {
    const auto indexed = by_owner_.emplace(event.owner, pushed_).first;
    try {
      events_.emplace(pushed_++, std::move(event));
    } catch (...) {
      by_owner_.erase(indexed);
      throw;
    }
    on_push();
  }

  Event pop() {
    auto first = events_.extract(events_.begin());
    by_owner_.erase({first.mapped().owner, first.key()});
    return std::move(first.mapped());
  }

  /// Removes the events of one owner for which `take` returns true. It sees them in order.
  void remove_those_of(const Identifier& owner, auto&& take) {
    for (auto at = by_owner_.lower_bound({&owner, 0});
         at != by_owner_.end() && at->first == &owner;) {
      const auto event = events_.find(at->second);
      if (take(event->second)) {
        events_.erase(event);
        at = by_owner_.erase(at);
      } else {
        ++at;
      }
    }
  }

  void clear() {
    events_.clear();
    by_owner_.clear();
  }

  IntrusiveList<Identifier, EventQueue> identifiers;

 private:
  virtual void on_push() = 0;

  std::map<std::uint64_t, Event> events_;  // The key is the order in which they came.
  std::set<std::pair<const Identifier*, std::uint64_t>> by_owner_;
  std::uint64_t pushed_ = 0;
};

}  // namespace spindrift::cm
