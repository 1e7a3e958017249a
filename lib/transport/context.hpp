// What the two halves of a queue pair share, and what they need from outside.
#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "base/pinned.hpp"
#include "transport/attributes.hpp"
#include "transport/counters.hpp"
#include "transport/memory.hpp"
#include "transport/work_request.hpp"

namespace spindrift::transport {

/// The application's side.
class Owner : public Interface {
 public:
  /// These fill a fresh request from the queue, or return false if it is empty.
  virtual bool take_send(WorkRequest& request) = 0;
  virtual bool take_receive(WorkRequest& request) = 0;
  /// Requests complete in the order in which they were taken.
  virtual void complete_send(const WorkRequest& request) = 0;
  virtual void complete_receive(const WorkRequest& request) = 0;
  virtual void raise(ibv_event_type event) = 0;
  /// The queue pair has entered the error state, and has flushed nothing yet.
  virtual void on_failure() = 0;
  /// Asks for a call of settle().
  virtual void needs_attention() = 0;
};

/// The network's side, for one half.
class Outlet : public Interface {
 public:
  /// Every packet that this gives goes back, in order, through transmit() or abandon().
  virtual wire::Packet allocate() = 0;
  /// `packet` runs from the BTH through the pad.
  virtual void transmit(wire::Packet packet, Bytes charge) = 0;
  virtual void abandon(Bytes charge) = 0;
  /// Whether a packet, or without one whatever waits for a turn, is in the hands of a layer that
  /// has shown signs of life after `since`. RC does not time out on such a packet.
  virtual bool is_at_work_on(std::optional<wire::Psn> psn, Instant since) const = 0;
};

/// Shared by the queue pairs of one application on one device.
struct Services {
  Memory& memory;
  WorkRequestPool& requests;
  Counters& counters;
};

struct Context {
  Services& services;
  Owner& owner;
  DomainId domain;
  ibv_qp_attr attributes{};

  ibv_qp_state state() const { return attributes.qp_state; }
  bool has_failed() const { return state() == IBV_QPS_ERR; }
  std::uint32_t mtu() const { return mtu_bytes(attributes.path_mtu); }
  std::uint32_t packets_for(std::uint64_t length) const {
    return length == 0 ? 1 : static_cast<std::uint32_t>((length + mtu() - 1) / mtu());
  }
  wire::Bth bth(std::uint8_t opcode, wire::Psn psn) const {
    return {.opcode = opcode, .destination = wire::Qpn{attributes.dest_qp_num}, .psn = psn};
  }

  void fail() {
    if (has_failed()) return;
    attributes.qp_state = IBV_QPS_ERR;
    owner.on_failure();
    owner.needs_attention();
  }

  /// Flushes the requests in hand, and then those still in one of the owner's queues. It stops
  /// after a queue's worth, or an application that kept posting could keep the engine here.
  void flush(IntrusiveList<WorkRequest>& in_hand, bool (Owner::*from)(WorkRequest&),
             auto&& complete) {
    for (std::uint32_t count = 0; count < limits::work_queue_depth; ++count) {
      WorkRequest* request = in_hand.empty() ? take(from) : in_hand.front();
      if (request == nullptr) return;
      complete(*request);
    }
  }

  /// The next request of one of the owner's queues.
  WorkRequest* take(bool (Owner::*from)(WorkRequest&)) {
    WorkRequest& request = services.requests.acquire();
    if ((owner.*from)(request)) return &request;
    services.requests.release(request);
    return nullptr;
  }
};

}  // namespace spindrift::transport
