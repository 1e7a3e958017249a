#include "host/pci/courier.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "abi/encoding.hpp"
#include "os/alarm.hpp"
#include "os/log.hpp"
#include "os/poller.hpp"

namespace spindrift::pci {
namespace {

using abi::mailbox::Event;
using abi::mailbox::Header;
using abi::mailbox::Kind;
using Care = control::Host::Care;

constexpr std::size_t max_body = Mailbox::max_message - sizeof(Header);
/// The function's housekeeping has a turn after so many.
constexpr int max_notes_in_a_turn = 1024;

bool send_message(Mailbox& mailbox, const Header& header, std::span<const std::byte> body) {
  std::array<std::byte, Mailbox::max_message> message{};
  std::memcpy(message.data(), &header, sizeof header);
  std::ranges::copy(body, message.begin() + sizeof header);
  return mailbox.send(std::span{message}.first(sizeof header + body.size()));
}

bool precedes_unmap(const control::Host::Job& job) {
  if (job.header.kind != Kind::request) return job.header.kind == Kind::end;
  using enum abi::Operation;
  return std::ranges::count(
             std::array{deregister_region, reregister_region, resize_completion_queue,
                        destroy_completion_queue, modify_srq, destroy_srq, destroy_qp},
             abi::decode<abi::RequestHeader>(job.body).operation) > 0;
}

void append(auto& to, auto& from) {
  std::ranges::move(from, std::back_inserter(to));
  from.clear();
}

}  // namespace

Courier::Courier(control::Server& server, engine::Device& tenant, wire::CoreIndex core,
                 std::unique_ptr<Function> function)
    : name_(tenant.config().name),
      alarm_(os::create_alarm()),
      function_(std::move(function)),
      interface_(std::make_unique<engine::HostInterface>(tenant, core, function_->copy_engine(),
                                                         [this] { wake(); })),
      host_(server, tenant, *interface_, [this] { wake(); }) {
  function_->set_waker([this] { interface_->wake(); });
}

Courier::~Courier() {
  interface_->abandon();
  interface_->resume();
}

void Courier::wake() const { os::ring(alarm_); }

void Courier::serve(std::optional<Duration> timeout) {
  Mailbox& mailbox = function_->mailbox();
  std::array ready{pollfd{mailbox.events().get(), POLLIN, 0}, pollfd{alarm_.get(), POLLIN, 0}};
  os::poll_within(ready, timeout);
  if (eventfd_t rings = 0; ready[1].revents != 0) ::eventfd_read(alarm_.get(), &rings);
  try {
    if (ready[0].revents != 0) mailbox.serve(*this);
    take_notes();
    while (advance()) {
    }
    send_all();
  } catch (const std::exception& error) {
    // Something may have been lost, so the host has to begin again.
    forget_host();
    if (!try_allocating([&] { expel(EIO, fmt::format("the card failed: {}", error.what())); }))
      standing_ = Standing::unknown;  // Its next message gets the farewell.
    wake();
  }
}

// ---- From the host

void Courier::on_message(std::span<const std::byte> message) {
  const auto header = abi::decode<Header>(message);
  if (header.kind == Kind::hello) {
    forget_host();
    standing_ = Standing::greeted;
  }
  if (standing_ == Standing::dismissed) return;
  if (standing_ == Standing::unknown) return say_farewell(ENOTCONN, "the card has begun afresh");
  if (header.version != abi::client_protocol_version) {
    return expel(EPROTONOSUPPORT,
                 fmt::format("the agent speaks version {} of the client protocol, and the card "
                             "version {}; install one release of Spindrift on both",
                             header.version, abi::client_protocol_version));
  }
  if (message.size() < sizeof header || message.size() > sizeof header + abi::max_message)
    return expel(EPROTO, fmt::format("the host sent a message of {} bytes", message.size()));
  if (++unanswered_ > abi::mailbox::max_unanswered ||
      (header.kind == Kind::read_statistics && std::exchange(is_listing_, true)))
    return expel(EPROTO, "the host sent too many requests without taking their replies");

  Host::Job job{header, {message.begin() + sizeof header, message.end()}};
  if (job.care() != Care::standing_still) return host_.submit(std::move(job));
  waiting_.push_back(std::move(job));
}

void Courier::on_reset() {
  forget_host();
  standing_ = Standing::unknown;
}

void Courier::forget_host() {
  // In this order, no session that abandon() has missed can get a queue.
  host_.dismiss();
  interface_->abandon();
  interface_->resume();
  phase_ = Phase::running;
  unanswered_ = being_served_ = 0;
  is_listing_ = false;
  waiting_.clear();
  batch_.clear();
  unsettled_.clear();
  settling_.clear();
  outbox_.clear();
  listing_.reset();
}

void Courier::say_farewell(int error, const std::string& reason) {
  forget_host();
  standing_ = Standing::dismissed;
  outbox_.emplace_back(Host::Answer{{.kind = Kind::farewell, .error = error}, reason});
}

void Courier::expel(int error, const std::string& reason) {
  say_farewell(error, reason);
  if (complaints_.admits(Instant{std::chrono::steady_clock::now().time_since_epoch()}))
    os::log(fmt::format("{}: the host has lost the device: {}", name_, reason));
}

// ---- From the control thread and the core

void Courier::take_notes() {
  for (int count = 0; count < max_notes_in_a_turn; ++count) {
    std::optional<Host::Note> note = host_.take_note();
    if (!note) break;
    std::visit([this](auto& each) { this->on_note(each); }, *note);
  }
  if (host_.has_notes()) wake();
  if (host_.has_lost_notes() ||
      unsettled_.size() + settling_.size() + outbox_.size() > Host::max_notes)
    expel(ENOBUFS, "the host did not take its events");
}

void Courier::on_note(const Event& event) {
  // The core raises a completion event only once the completion is in the host's memory.
  (event.type == Event::Type::completion ? outbox_ : unsettled_).emplace_back(event);
}

void Courier::on_note(Host::Answer& answer) {
  switch (answer.care) {
    case Care::none: outbox_.emplace_back(std::move(answer)); break;
    case Care::in_the_background: listing_ = std::move(answer); break;
    case Care::standing_still: --being_served_; [[fallthrough]];
    case Care::after_completions: unsettled_.emplace_back(std::move(answer));
  }
}

void Courier::on_note(const Host::Pinned& pinned) {
  function_->import(pinned.range, pinned.is_writable);
}

void Courier::on_note(const Host::Broken& broken) {
  waiting_.push_back(Host::Job::to_end(broken.session));
}

// ---- Settling

bool Courier::advance() {
  switch (phase_) {
    case Phase::running:
      if (waiting_.empty() && unsettled_.empty()) return false;
      if (waiting_.empty()) break;
      // A later request may follow posts that this settling does not fetch.
      batch_.swap(waiting_);
      ticket_ = interface_->settle();
      phase_ = Phase::stopping;
      return true;
    case Phase::stopping:
      if (!interface_->has_settled(ticket_)) return false;
      being_served_ = batch_.size();
      if (std::ranges::any_of(batch_, precedes_unmap)) function_->expect_unmap();
      for (Host::Job& job : batch_) host_.submit(std::move(job));
      batch_.clear();
      phase_ = Phase::serving;
      return true;
    case Phase::serving:
      if (being_served_ > 0) return false;
      break;
    case Phase::finishing:
      if (!interface_->has_settled(ticket_)) return false;
      interface_->resume();
      append(outbox_, settling_);
      phase_ = Phase::running;
      return true;
  }
  settling_.swap(unsettled_);
  ticket_ = interface_->settle();
  phase_ = Phase::finishing;
  return true;
}

// ---- To the host

void Courier::send_all() {
  while (!outbox_.empty()) {
    if (auto* answer = std::get_if<Host::Answer>(&outbox_.front())) {
      if (!send(*answer)) return;
      outbox_.pop_front();
    } else if (!send_events()) {
      return;
    }
  }
  if (!listing_ || !send(*listing_)) return;
  listing_.reset();
  is_listing_ = false;
}

bool Courier::send_events() {
  std::array<Event, max_body / sizeof(Event)> events{};
  std::size_t count = 0;
  for (const Outgoing& each : outbox_) {
    const Event* event = std::get_if<Event>(&each);
    if (event == nullptr || count == events.size()) break;
    events[count++] = *event;
  }
  const auto body = std::as_bytes(std::span{events}.first(count));
  if (!send_message(function_->mailbox(), {.kind = Kind::events}, body)) return false;
  outbox_.erase(outbox_.begin(), outbox_.begin() + static_cast<std::ptrdiff_t>(count));
  return true;
}

bool Courier::send(Host::Answer& answer) {
  Mailbox& mailbox = function_->mailbox();
  const auto rest = [&] { return std::as_bytes(std::span{answer.body}).subspan(answer.sent); };
  for (; rest().size() > max_body; answer.sent += max_body) {
    const Header part{.kind = Kind::part, .tag = answer.header.tag};
    if (!send_message(mailbox, part, rest().first(max_body))) return false;
  }
  if (!send_message(mailbox, answer.header, rest())) return false;
  if (answer.header.kind == Kind::reply) --unanswered_;
  return true;
}

}  // namespace spindrift::pci
