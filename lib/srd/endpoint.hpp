// The endpoint is SRD on one core's part of a device. It finds the queue pair for each packet, and
// keeps what all queue pairs share.
#pragma once

#include <deque>

#include "base/flat_index.hpp"
#include "base/pool.hpp"
#include "srd/ack_flow.hpp"
#include "srd/peer.hpp"

namespace spindrift::srd {

class Endpoint : NonMovable {
 public:
  explicit Endpoint(const Services& given) : services(given) {}
  /// Its queue pairs must have gone, and its channels not yet.
  ~Endpoint();

  /// Returns whether on_packet() now needs no memory for such a packet.
  bool make_room_for(const spray::Channel& channel, const wire::SrdHeaders& packet);
  /// The packet lies in `frame`.
  void on_packet(spray::Channel& channel, const wire::SrdPacket& packet, const wire::Packet& frame);
  /// Call it before the channels' own end_burst().
  void end_burst();

  ReadWindow& read_window_of(const spray::Channel& channel);

  const Services services;
  Pool<Message> messages;
  Pool<Peer> peers;
  Pool<PendingAck> pending_acks;
  IntrusiveList<AckFlow, AckFlow> maybe_idle;

 private:
  void on_request(spray::Channel& channel, const wire::SrdPacket& request,
                  const wire::Packet& frame);
  void destroy(AckFlow& ack_flow);

  Pool<AckFlow> ack_flows_;
  FlatIndex<wire::ChannelId, AckFlow> by_channel_;
  IntrusiveList<AckFlow> all_ack_flows_;
  std::deque<ReadWindow> read_windows_;  // A channel's id is the index.
};

}  // namespace spindrift::srd
