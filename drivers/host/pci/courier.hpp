// The card's end of the mailbox's protocol. It checks the host's messages, passes them to the
// control thread when the device is ready for them, and takes the answers and the events back.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/event_limit.hpp"
#include "control/host.hpp"
#include "engine/host_interface.hpp"
#include "host/pci/function.hpp"

namespace spindrift::pci {

/// The control thread constructs and destroys it. In between, one thread calls serve().
class Courier final : Mailbox::Listener {
 public:
  Courier(control::Server& server, engine::Device& tenant, wire::CoreIndex core,
          std::unique_ptr<Function> function);
  ~Courier() override;

  /// Waits for work, up to the timeout if there is one, and does a bounded amount of it.
  void serve(std::optional<Duration> timeout);
  /// Any thread may call this, to end the wait.
  void wake() const;
  const control::Host& host() const { return host_; }

 private:
  using Host = control::Host;
  using Outgoing = std::variant<abi::mailbox::Event, Host::Answer>;

  /// The device stands still from the end of `stopping` to the end of `finishing`.
  enum class Phase : std::uint8_t { running, stopping, serving, finishing };
  enum class Standing : std::uint8_t { unknown, greeted, dismissed };

  void on_message(std::span<const std::byte> message) override;
  void on_reset() override;
  /// Ends all that the host has on the card, without reaching its memory again.
  void forget_host();
  void say_farewell(int error, const std::string& reason);
  /// Says farewell to a host that has broken the protocol, and tells the operator.
  void expel(int error, const std::string& reason);

  void take_notes();
  void on_note(const abi::mailbox::Event& event);
  void on_note(Host::Answer& answer);
  void on_note(const Host::Pinned& pinned);
  void on_note(const Host::Broken& broken);
  /// Returns whether it has gone on to another phase.
  bool advance();
  void send_all();
  /// These two return false if the mailbox has no room.
  bool send_events();
  bool send(Host::Answer& answer);

  std::string name_;
  os::Descriptor alarm_;
  std::unique_ptr<Function> function_;
  std::unique_ptr<engine::HostInterface> interface_;
  Host host_;
  EventLimit complaints_{5, 60s};

  Standing standing_ = Standing::unknown;
  std::size_t unanswered_ = 0;  // A request counts until its reply is in the mailbox.
  bool is_listing_ = false;

  Phase phase_ = Phase::running;
  engine::HostInterface::Ticket ticket_ = 0;
  std::vector<Host::Job> waiting_;  // These need the device to stand still.
  std::vector<Host::Job> batch_;    // These had come before it was asked to.
  std::size_t being_served_ = 0;

  // These wait for the next settling, for the one under way, and for room in the mailbox.
  std::deque<Outgoing> unsettled_;
  std::deque<Outgoing> settling_;
  std::deque<Outgoing> outbox_;
  std::optional<Host::Answer> listing_;  // It may be long, and so lets all others go first.
};

}  // namespace spindrift::pci
