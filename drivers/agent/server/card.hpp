// The host's end of the mailbox's protocol: it greets the card, and matches replies to requests.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "abi/encoding.hpp"
#include "abi/mailbox.hpp"
#include "host/pci/function.hpp"

namespace spindrift::agent {

class Card final : pci::Mailbox::Listener {
 public:
  /// It is the errno of a request for which there is no card.
  static constexpr int absent = ENETDOWN;

  struct Reply {
    int error = 0;
    std::string_view body{};  // With an error it is the reason, if there is one.

    std::span<const std::byte> bytes() const { return std::as_bytes(std::span{body}); }
    template <class T>
    T as() const {
      return abi::decode<T>(bytes());
    }
  };
  using OnReply = std::function<void(const Reply&)>;

  class Observer : public Interface {
   public:
    /// The card has come, or its link has changed.
    virtual void on_description(const abi::mailbox::Description& description) = 0;
    virtual void on_event(const abi::mailbox::Event& event) = 0;
    virtual void on_ended(std::uint32_t session, const abi::mailbox::Tally& tally) = 0;
    /// Every session and channel has gone. The requests under way fail after this.
    virtual void on_loss() = 0;
  };

  Card(pci::Mailbox& mailbox, Observer& observer);

  bool is_present() const { return is_present_; }
  /// Throws `absent`, with the reason, unless the card is there.
  void require_present() const;
  /// The card must be present. The callback is called once, and never from within this.
  void ask(abi::mailbox::Kind kind, std::uint32_t subject, std::span<const std::byte> body = {},
           OnReply on_reply = {});

  const os::Descriptor& events() const { return mailbox_.events(); }
  /// Takes the card's messages. Throws std::runtime_error if the first card to answer is of another
  /// release.
  void serve();
  /// Sends what there is room for. Call it now and then, even if nothing has happened.
  void flush();

 private:
  using Clock = std::chrono::steady_clock;

  struct Request {
    abi::mailbox::Header header;
    std::vector<std::byte> body;
    OnReply on_reply;
    std::string answer{};  // These parts of it have come.
  };

  void on_message(std::span<const std::byte> message) override;
  void on_reset() override;
  void on_farewell(int error, const std::string& reason);
  void on_reply(const abi::mailbox::Header& header, std::string_view body);
  void on_welcome(const Reply& reply);
  void lose(const std::string& reason, Clock::duration until_hello);

  pci::Mailbox& mailbox_;
  Observer& observer_;
  bool is_present_ = false;
  bool has_been_present_ = false;
  bool is_unusable_ = false;
  std::string absence_;
  std::optional<Clock::time_point> next_hello_;
  std::uint32_t last_tag_ = 0;
  std::deque<Request> unsent_;
  std::map<std::uint32_t, Request> unanswered_;  // by their tags
};

}  // namespace spindrift::agent
