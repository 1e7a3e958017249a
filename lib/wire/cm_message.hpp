// These are the MADs of InfiniBand's communication manager (volume 1, tables 106 to 120), and the
// header with which rdma_cm puts IP addresses in them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "wire/address.hpp"
#include "wire/segment.hpp"

namespace spindrift::wire {

/// The kind is the MAD's attribute id.
enum class CmKind : std::uint16_t {
  request = 0x10,
  receipt,  // This is the MRA.
  reject,
  reply,
  ready,
  disconnect_request,
  disconnect_reply,
  datagram_request,  // These two are SIDR's.
  datagram_reply,
};

/// A REJ with this reason has its sender's CA GUID as its additional information (12.6.7.2).
inline constexpr std::uint16_t rejected_for_timeout = 4;

/// The kind says which fields count. "Local" is the sender's side.
struct CmMessage {
  CmKind kind{};
  std::uint64_t transaction = 0;
  std::uint32_t local_id = 0;  // Both SIDR messages have the request's id here.
  std::uint32_t remote_id = 0;

  std::uint64_t service = 0;
  std::uint64_t guid = 0;
  std::uint32_t qkey = 0;
  std::uint32_t qp = 0;  // A DREQ has the receiver's here.
  std::uint32_t xrc_qp = 0;
  std::uint32_t psn = 0;  // The sender expects to receive this PSN first.
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t transport = 0;  // It is 0 for RC, 1 for UC and 3 for an extended transport.
  std::uint8_t extended_transport = 0;
  std::uint8_t flow_control = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry_count = 0;
  std::uint8_t has_srq = 0;
  std::uint8_t mtu = 0;
  std::uint16_t pkey = 0;
  std::uint16_t local_lid = 0;
  std::uint16_t remote_lid = 0;
  IpAddress local_gid{};
  IpAddress remote_gid{};
  std::uint32_t flow_label = 0;
  std::uint8_t rate = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;

  // Times are 4.096 us times two to this power.
  std::uint8_t ack_timeout = 0;
  std::uint8_t ack_delay = 0;
  std::uint8_t remote_response_timeout = 0;
  std::uint8_t local_response_timeout = 0;
  std::uint8_t service_timeout = 0;
  std::uint8_t retries = 0;

  std::uint8_t answered = 0;   // An MRA or a REJ answers a REQ (0), a REP (1) or neither (2).
  std::uint16_t status = 0;    // This is a REJ's reason, or SIDR's status.
  std::uint8_t info_size = 0;  // A REJ for a timeout has so many bytes of `guid`: 8, or none.
  std::array<std::uint8_t, 224> private_data{};
};

/// Returns how much private data a message has room for.
std::size_t private_data_size(CmKind kind);

/// Fills an empty packet, from the BTH on.
void write_cm_message(Packet& packet, const CmMessage& message);
/// Gives nothing for any other packet.
std::optional<CmMessage> parse_cm_message(const Segment& segment);

/// A request's private data starts with this.
struct IpHeader {
  static constexpr std::size_t size = 36;

  IpAddress source;
  IpAddress destination;
  std::uint16_t source_port = 0;

  static std::optional<IpHeader> of(const CmMessage& request);
  void write_to(CmMessage& request) const;
};

}  // namespace spindrift::wire
