#include "agent/server/card.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "base/mistake.hpp"
#include "os/log.hpp"

namespace spindrift::agent {
namespace {

using abi::mailbox::Header;
using abi::mailbox::Kind;

constexpr const char* no_answer =
    "the card's engine does not answer; start its daemon, or wait until it has restarted";

}  // namespace

Card::Card(pci::Mailbox& mailbox, Observer& observer)
    : mailbox_(mailbox), observer_(observer), absence_(no_answer), next_hello_(Clock::now()) {}

void Card::require_present() const {
  if (!is_present_) fail_because(absent, absence_);
}

void Card::ask(Kind kind, std::uint32_t subject, std::span<const std::byte> body,
               OnReply on_reply) {
  unsent_.push_back(
      {{.kind = kind, .subject = subject}, {body.begin(), body.end()}, std::move(on_reply)});
}

void Card::serve() {
  mailbox_.serve(*this);
  if (is_unusable_) throw std::runtime_error(printable(absence_));
}

void Card::flush() {
  if (next_hello_ && Clock::now() >= *next_hello_) {
    ask(Kind::hello, 0, {}, [this](const Reply& reply) { on_welcome(reply); });
    next_hello_.reset();
  }
  while (!unsent_.empty() && unanswered_.size() < abi::mailbox::max_unanswered) {
    Request& request = unsent_.front();
    do {
      request.header.tag = ++last_tag_;
    } while (unanswered_.contains(last_tag_));
    std::vector<std::byte> message(sizeof(Header) + request.body.size());
    std::memcpy(message.data(), &request.header, sizeof(Header));
    std::ranges::copy(request.body, message.begin() + sizeof(Header));
    if (!mailbox_.send(message)) return;
    unanswered_.emplace(last_tag_, std::move(request));
    unsent_.pop_front();
  }
}

void Card::on_message(std::span<const std::byte> message) {
  if (message.size() < sizeof(Header)) return;
  const auto header = abi::decode<Header>(message);
  auto body = message.subspan(sizeof header);
  const std::string_view text{reinterpret_cast<const char*>(body.data()), body.size()};
  if (header.kind == Kind::farewell) return on_farewell(header.error, std::string{text});
  if (header.kind == Kind::reply || header.kind == Kind::part) return on_reply(header, text);
  if (!is_present_) return;  // It is from before our hello.
  if (header.kind == Kind::description) {
    observer_.on_description(abi::decode<abi::mailbox::Description>(body));
  } else if (header.kind == Kind::ended && header.error == 0) {
    observer_.on_ended(header.subject, abi::decode<abi::mailbox::Tally>(body));
  } else if (header.kind == Kind::events) {
    using abi::mailbox::Event;
    for (; body.size() >= sizeof(Event); body = body.subspan(sizeof(Event)))
      observer_.on_event(abi::decode<Event>(body));
  }
}

void Card::on_reply(const Header& header, std::string_view body) {
  const auto found = unanswered_.find(header.tag);
  if (found == unanswered_.end()) return;
  found->second.answer += body;
  if (header.kind == Kind::part) return;
  const Request request = std::move(found->second);
  unanswered_.erase(found);
  if (request.on_reply) request.on_reply({header.error, request.answer});
}

void Card::on_welcome(const Reply& reply) {
  if (reply.error != 0) {
    if (!next_hello_) next_hello_ = Clock::now() + std::chrono::seconds{1};
    return;
  }
  is_present_ = true;
  absence_.clear();
  if (std::exchange(has_been_present_, true)) os::log("the card is back");
  observer_.on_description(reply.as<abi::mailbox::Description>());
}

void Card::on_reset() { lose(no_answer, {}); }

void Card::on_farewell(int error, const std::string& reason) {
  const bool is_another_release = error == EPROTONOSUPPORT;
  is_unusable_ = is_another_release && !has_been_present_;
  // A card of another release may yet be put back as it was.
  lose(reason, is_another_release ? std::chrono::seconds{5} : std::chrono::seconds{0});
}

void Card::lose(const std::string& reason, Clock::duration until_hello) {
  if (has_been_present_ && reason != absence_) os::log("programs have no device: " + reason);
  absence_ = reason;
  next_hello_ = Clock::now() + until_hello;
  std::deque<Request> failed;
  for (auto& [tag, request] : unanswered_) failed.push_back(std::move(request));
  std::ranges::move(unsent_, std::back_inserter(failed));
  unanswered_.clear();
  unsent_.clear();
  if (std::exchange(is_present_, false)) observer_.on_loss();
  for (const Request& request : failed) {
    if (request.on_reply) request.on_reply({absent, reason});
  }
}

}  // namespace spindrift::agent
