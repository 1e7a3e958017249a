// This is InfiniBand's communication management protocol, for one end of one connection or of one
// SIDR exchange. Numbers in this library refer to volume 1 of the specification, whose chapter 12
// defines it.
//
//   active    requesting ── REP ──> replied_to ── confirm() ──┐
//                                                             ├─> established
//   passive   requested ── reply() ──> replying ── RTU ───────┘        │ disconnect()
//                                                                      v
//   REJ, DREQ or a timeout, from any state ──> time_wait <── DREP ── disconnecting
//
// A connection outlives its application's interest in it, to finish disconnecting and to give a
// repeated message the same answer.
#pragma once

#include <optional>
#include <span>

#include "cm/context.hpp"

namespace spindrift::cm {

/// These are the values of a REJ's reason field (12.6.7.2).
namespace reject_reason {
inline constexpr std::uint16_t no_resources = 3;
inline constexpr std::uint16_t timeout = wire::rejected_for_timeout;
inline constexpr std::uint16_t invalid_id = 6;
inline constexpr std::uint16_t no_listener = 8;
inline constexpr std::uint16_t invalid_transport = 9;
inline constexpr std::uint16_t stale = 10;
inline constexpr std::uint16_t invalid_mtu = 26;
inline constexpr std::uint16_t consumer = 28;
}  // namespace reject_reason

/// Throws EINVAL, with the reason, if an application's private data does not fit its message.
void check_private_data(std::size_t size, std::size_t room);
/// Returns the REJ, or the failed SIDR reply, that answers a message.
wire::CmMessage rejection_of(const wire::CmMessage& message, std::uint16_t reason);
wire::CmMessage disconnect_reply_to(const wire::CmMessage& request);
/// Returns false if a REJ names another CA than the REQ or REP did. Only one for a timeout names
/// any.
bool may_be_from(const wire::CmMessage& rejection, const wire::CmMessage& introduction);

class Connection final : Timer {
 public:
  /// A path says how the network gets to a connection's other end.
  struct Path {
    Adapter* adapter = nullptr;
    wire::AddressPair ends{};
    std::uint8_t traffic_class = 0;
  };

  enum class News : std::uint8_t { replied, established, rejected, timed_out, disconnected };

  /// An observer hears before anything changes, so that it may throw for want of memory. The
  /// message then counts as lost, or the timer fires again.
  class Observer : public Interface {
   public:
    virtual void on_news(News news, const wire::CmMessage& cause) = 0;
    /// The connection is about to be destroyed.
    virtual void on_time_wait_over(bool was_established) = 0;
  };

  class Keeper : public Interface {
   public:
    virtual void destroy(Connection& connection) = 0;
  };

  enum class Role : std::uint8_t { active, passive };

  /// The active end sends `request`, and the passive one has received it.
  Connection(Context& context, Keeper& keeper, const Path& path, std::uint32_t id, Role role,
             const wire::CmMessage& request);

  std::uint32_t id() const { return id_; }
  Role role() const { return role_; }
  const Path& path() const { return path_; }
  const wire::CmMessage& request() const { return request_; }
  const std::optional<wire::CmMessage>& reply() const { return reply_; }
  /// Returns the first PSN that this end expects to receive, which its REQ or REP announces.
  std::uint32_t starting_psn() const { return starting_psn_; }
  /// Returns the REQ or REP in which the other end described itself, if it has.
  const wire::CmMessage* peer() const;
  bool is_over() const { return state_ >= State::disconnecting; }

  void observe(Observer& observer) { observer_ = &observer; }
  /// Ends the connection in whatever way suits its state, and tells the observer no more.
  void abandon();

  // These throw EINVAL in the wrong state. The message needs only the application's fields.
  void send_reply(wire::CmMessage reply);
  void confirm();
  void reject(std::uint16_t reason, std::span<const std::uint8_t> private_data);
  /// The queue pair has received, so the RTU was lost or is late.
  void assume_ready();
  /// Does nothing unless there is something to disconnect.
  void disconnect();

  /// Takes a message from the peer. Returns false if it makes no sense here.
  bool on_message(const wire::CmMessage& message);

 private:
  enum class State : std::uint8_t {
    requesting,
    requested,
    replying,
    replied_to,
    established,
    disconnecting,
    time_wait,
  };

  void on_timer(Instant now) override;
  void give_up();
  bool on_repeat(std::uint8_t answered);
  bool on_reply(const wire::CmMessage& reply);
  bool on_invalid_mtu(const wire::CmMessage& rejection);
  bool on_receipt(const wire::CmMessage& receipt);
  void on_disconnect_request(const wire::CmMessage& request);

  bool is_datagram() const { return request_.kind == wire::CmKind::datagram_request; }
  wire::CmMessage compose(wire::CmKind kind) const;
  void send(const wire::CmMessage& message) const;
  void send_until_answered(State state, const wire::CmMessage& message);
  void repeat_until_answered(State state, const wire::CmMessage& message);
  void establish();
  void enter_time_wait(std::optional<wire::CmMessage> last_word = {});
  void tell(News news, const wire::CmMessage& cause = {});

  Context& context_;
  Keeper& keeper_;
  Observer* observer_ = nullptr;
  Path path_;
  std::uint32_t id_;
  std::optional<std::uint32_t> remote_id_;
  Role role_;
  State state_ = State::requested;
  std::uint32_t starting_psn_;
  wire::CmMessage request_;
  std::optional<wire::CmMessage> reply_;
  /// This message is resent on a timer, or in time-wait when the peer asks again.
  std::optional<wire::CmMessage> repeated_;

  Duration backoff_{};
  Instant resend_at_ = never;
  Instant give_up_at_ = never;
  bool was_granted_time_ = false;
  bool was_established_ = false;
};

/// Rejects a request for which there is no connection.
void turn_down(Context& context, const Connection::Path& path, const wire::CmMessage& request,
               std::uint16_t reason);

}  // namespace spindrift::cm
