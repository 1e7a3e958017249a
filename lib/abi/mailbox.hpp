// The client protocol as it crosses a card's mailbox, between the host's agent and the card.

// A message is a header and a body. The agent begins with `hello`, and each of its messages gets
// one reply. Any change takes a new client_protocol_version. The header's layout and the numbers of
// `hello` and `farewell` never change, so that two releases can tell each other apart.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "abi/capabilities.hpp"
#include "abi/requests.hpp"

namespace spindrift::abi::mailbox {

/// An agent may have no more messages than this without their replies.
inline constexpr std::size_t max_unanswered = 64;

enum class Kind : std::uint16_t {
  /// It ends all that the host had on the card. The reply is a Description.
  hello = 1,
  /// The card has ended all that the host had, and hears only `hello`. The body is the reason.
  farewell,

  // The agent sends these. It chooses the numbers of sessions and of rdma_cm channels.
  open,        // The body is an Opening, and the reply is Open's.
  request,     // The body and the reply are those of the control socket.
  open_xrcd,   // The body is an XrcdOpening.
  read_tally,  // The reply is a Tally.
  end,         // The reply is the last Tally. No copy for the session follows it.
  open_channel,
  cm_command,  // The body is a ChannelCommand.
  close_channel,
  read_statistics,  // The body is a Listing, and the reply is JSON. Only one may be unanswered.
  read_counters,    // The reply has a line for each counter, with its name and its value.

  // The card sends these.
  reply,        // With an error, the body is the reason, if there is one.
  part,         // It is the start of a reply that is too long for one message.
  events,       // The body is an array of Event.
  description,  // The link has changed. The events that say so come after this.
  ended,        // The card has ended a session whose rings were broken. The body is its Tally.
};

struct Header {
  std::uint16_t version = client_protocol_version;
  Kind kind{};
  std::uint32_t tag = 0;      // A reply has that of its request.
  std::uint32_t subject = 0;  // It is the number of a session or a channel.
  std::int32_t error = 0;     // an errno
};

struct Description {
  DeviceName name{};
  std::uint64_t guid = 0;
  std::uint64_t bits_per_second = 0;
  std::uint64_t is_up = 0;
  std::array<std::array<std::uint8_t, 16>, gid_table_size> gids{};  // An empty one is all zeros.
};

/// Only the host's word vouches for the process, its user and its command.
struct Opening {
  std::uint64_t doorbell = 0;  // It is the I/O address of the DoorbellQueue.
  std::int32_t process = 0;
  std::uint32_t user = 0;
  std::array<char, 16> command{};
};

struct XrcdOpening {
  OpenXrcd request{};
  std::uint64_t file = 0;  // It is the agent's number for the file that names the domain, or 0.
};

/// What a session has done.
struct Tally {
  Payload payload{};
  ReadUsage::Reply usage{};
  std::uint32_t reserved = 0;
};

struct ChannelCommand {
  CmCommand command{};
  std::uint32_t old_channel = 0;  // It is for MIGRATE_ID, and otherwise 0.
};

struct Listing {
  std::uint32_t with_qps = 0;
  std::uint32_t with_paths = 0;
  std::uint32_t user = 0;  // The host's root sees all of the host's programs.
};

struct Event {
  enum class Type : std::uint16_t {
    completion,
    asynchronous,
    /// The object is being destroyed. The agent takes back its unread events, and subtracts them
    /// from the Destroyed that follows.
    recall,
    // An rdma_cm channel's own events wait on the card. These say whether there are any.
    channel_filled,
    channel_emptied,
  };

  std::uint64_t cookie = 0;
  std::uint32_t subject = 0;
  Handle channel = no_handle;  // The agent makes completion channels without the card.
  Type type{};
  std::uint16_t verbs_type = 0;  // ibv_event_type
  std::uint32_t reserved = 0;
};

}  // namespace spindrift::abi::mailbox
