// What rdma_cm tells an application.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "base/handle_table.hpp"
#include "base/pinned.hpp"
#include "wire/address.hpp"

namespace spindrift::cm {

/// Numbered as librdmacm's rdma_cm_event_type.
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

/// As rdma_conn_param. In an event, the two depths are as the receiver would ask for them.
struct Parameters {
  std::uint32_t queue_pair = 0;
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
  wire::IpAddress destination{};  // for datagrams
  Identifier* owner = nullptr;    // of a connection request, the listener
  Identifier* subject = nullptr;  // of a connection request, the new identifier
  Handle membership = 0;          // of a multicast join
};

/// The events that an application has yet to read.
class EventQueue : public Interface {
 public:
  bool empty() const { return events_.empty(); }

  void push(Event event) {
    events_.push_back(std::move(event));
    on_push();
  }

  Event pop() {
    Event first = std::move(events_.front());
    events_.pop_front();
    return first;
  }

  std::vector<Event> extract(auto&& is_wanted) {
    std::vector<Event> wanted;
    for (const Event& event : events_) {
      if (is_wanted(event)) wanted.push_back(event);
    }
    std::erase_if(events_, is_wanted);
    return wanted;
  }

 private:
  virtual void on_push() = 0;

  std::deque<Event> events_;
};

}  // namespace spindrift::cm
