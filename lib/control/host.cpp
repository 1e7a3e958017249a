#include "control/host.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "abi/doorbell_queue.hpp"
#include "abi/encoding.hpp"
#include "abi/entries.hpp"
#include "base/mistake.hpp"
#include "control/cm_commands.hpp"
#include "control/server.hpp"
#include "monitor/statistics.hpp"
#include "os/error.hpp"

namespace spindrift::control {
namespace {

namespace mailbox = abi::mailbox;
using mailbox::Kind;
using EventType = mailbox::Event::Type;

/// No file system has this device number, so a host cannot name a domain of the card's programs.
constexpr std::uint64_t hosts_file_system = UINT64_MAX;

template <class Reply>
std::string as_body(const Reply& reply) {
  if constexpr (std::is_empty_v<Reply>) return {};
  return {reinterpret_cast<const char*>(&reply), sizeof reply};
}

/// Returns false if the session has more to tear down, after about a millisecond.
bool tear_down_some(engine::Session& session) {
  const auto pause_at = std::chrono::steady_clock::now() + 1ms;
  while (!session.tear_down()) {
    if (std::chrono::steady_clock::now() >= pause_at) return false;
  }
  return true;
}

Quota::Claim claim_socket(engine::Device& tenant) {
  try {
    return Quota::Claim{tenant.quotas().sockets, 1};
  } catch (const std::system_error&) {
    fail_because(ENOMEM,
                 "the tenant has used up its max_sockets; end some of its programs, or raise that "
                 "on the card");
  }
}

abi::Created open_hosts_xrcd(engine::Session& session, const mailbox::XrcdOpening& opening) {
  if (opening.file == 0) return session.handle(opening.request);
  // A domain that has a descriptor counts against the quota, as a local program's does.
  os::Descriptor token{os::check(::open("/", O_PATH | O_CLOEXEC), "open")};
  return session.handle(opening.request,
                        engine::XrcdFile{{hosts_file_system, opening.file}, std::move(token)});
}

// ---- The memory that each request names

using Pins = std::vector<Host::Pinned>;

Host::Pinned pinned_ring(const abi::Place& place, const abi::RingShape& shape) {
  return {{place.offset, place.offset + shape.bytes()}, true};
}

Pins pins_of(const auto& /*other*/) { return {}; }

Pins pins_of(const abi::RegisterRegion& region) {
  return {{{region.address, region.address + region.length},
           (region.access & IBV_ACCESS_LOCAL_WRITE) != 0}};
}

Pins pins_of(const abi::ReregisterRegion& request) { return pins_of(request.region); }

Pins pins_of(const abi::CreateCompletionQueue& request) {
  return {pinned_ring(request.ring, abi::completion_ring_shape(request.entries))};
}

Pins pins_of(const abi::ResizeCompletionQueue& request) {
  return {pinned_ring(request.ring, abi::completion_ring_shape(request.entries))};
}

Pins pins_of(const abi::CreateSrq& request) {
  return {pinned_ring(request.ring, abi::receive_ring_shape(request.entries, request.max_sge))};
}

Pins pins_of(const abi::CreateQueuePair& request) {
  if (request.type == IBV_QPT_XRC_RECV) return {};
  Pins pins{
      pinned_ring(request.send_ring, abi::send_ring_shape(request.capacity, request.qp_type()))};
  if (request.type != IBV_QPT_XRC_SEND && request.srq == abi::no_handle)
    pins.push_back(pinned_ring(request.receive_ring, abi::receive_ring_shape(request.capacity)));
  return pins;
}

}  // namespace

/// A session, whose events become notes.
class Host::Context final : engine::EventSink {
 public:
  Context(Host& host, std::uint32_t number, const mailbox::Opening& opening)
      : unimported_doorbell{opening.doorbell, opening.doorbell + sizeof(abi::DoorbellQueue)},
        host_(host),
        number_(number),
        claim_(claim_socket(host.tenant_)),
        client_({host.tenant_,
                 host.listener_.failures(),
                 host.interface_,
                 opening.doorbell,
                 opening.process,
                 opening.user,
                 {opening.command.begin(), std::ranges::find(opening.command, '\0')},
                 *this}) {}

  const Client& client() const { return client_; }
  engine::Session& session() { return client_.session(); }
  mailbox::Tally tally() { return {session().payload(), session().usage()}; }

  void report_if_broken() {
    if (session().memory().is_gone() && !std::exchange(is_reported_, true))
      host_.post(Broken{number_});
  }

  /// A program pins its doorbell only once it makes a queue.
  AddressRange unimported_doorbell;
  /// It has each shared receive queue's max_sge, which a request to resize one leaves out.
  std::map<abi::Handle, std::uint32_t> srq_widths;

 private:
  void on_completion_event(abi::Handle channel, std::uint64_t cookie) override {
    host_.post(mailbox::Event{cookie, number_, channel, EventType::completion});
  }
  void on_async_event(ibv_event_type type, std::uint64_t cookie) override {
    host_.post(mailbox::Event{cookie, number_, abi::no_handle, EventType::asynchronous,
                              static_cast<std::uint16_t>(type)});
  }
  /// Only the agent knows which of them are unread.
  abi::Destroyed recall(abi::Handle channel, std::uint64_t cookie) override {
    host_.post(mailbox::Event{cookie, number_, channel, EventType::recall});
    return {};
  }

  Host& host_;
  std::uint32_t number_;
  bool is_reported_ = false;
  Quota::Claim claim_;
  Client client_;
};

class Host::Channel final : public cm::EventQueue {
 public:
  Channel(Host& host, std::uint32_t number)
      : host_(host), number_(number), claim_(claim_socket(host.tenant_)) {}
  ~Channel() override { host_.tenant_.manager().destroy_all(*this); }

  /// Tells the host if the first event has come, or the last has gone.
  void update() {
    if (std::exchange(is_filled_, !empty()) == !empty()) return;
    host_.post(mailbox::Event{
        .subject = number_,
        .type = is_filled_ ? EventType::channel_filled : EventType::channel_emptied});
  }

 private:
  void on_push() override { update(); }

  Host& host_;
  std::uint32_t number_;
  bool is_filled_ = false;
  Quota::Claim claim_;
};

/// It hears of a change before any session does, since a program reads sysfs when it is told.
class Host::LinkWatch final : engine::EventSink {
 public:
  explicit LinkWatch(Host& host) : host_(host) { host.tenant_.add_listener(events_); }

 private:
  void on_completion_event(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override {}
  void on_async_event(ibv_event_type /*type*/, std::uint64_t /*cookie*/) override {
    host_.announce_link();
  }
  abi::Destroyed recall(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override { return {}; }

  Host& host_;
  engine::EventSource events_{*this, 0};
};

Host::Job Host::Job::to_end(std::uint32_t session) {
  return {.header = {.kind = Kind::end, .subject = session}, .is_asked = false};
}

Host::Care Host::Job::care() const {
  switch (header.kind) {
    case Kind::request:
      switch (abi::decode<abi::RequestHeader>(body).operation) {
        case abi::Operation::query_port:
        case abi::Operation::query_qp:
        case abi::Operation::query_srq: return Care::none;
        default: return Care::standing_still;
      }
    // These two need no settling of their own, but must keep their place among the sessions' ends.
    case Kind::open:
    case Kind::read_tally:
    case Kind::open_xrcd:
    case Kind::end: return Care::standing_still;
    case Kind::cm_command: return Care::after_completions;
    case Kind::read_statistics: return Care::in_the_background;
    default: return Care::none;
  }
}

Host::Host(Server& server, engine::Device& tenant, engine::HostInterface& interface,
           std::function<void()> on_note)
    : server_(server),
      tenant_(tenant),
      interface_(interface),
      on_note_(std::move(on_note)),
      link_watch_(std::make_unique<LinkWatch>(*this)),
      listener_(server.add_host(*this)) {}

Host::~Host() { server_.remove_host(*this); }

// ---- Between the threads

void Host::submit(Job job) {
  {
    const std::lock_guard lock{mutex_};
    jobs_.push_back(std::move(job));
  }
  tenant_.control().wake();
}

void Host::dismiss() {
  {
    const std::lock_guard lock{mutex_};
    jobs_.clear();
    ++epoch_;
  }
  tenant_.control().wake();
}

void Host::post(Epoch epoch, Note note) noexcept {
  if (epoch != epoch_) return;
  const auto push = [&] { notes_.push({epoch, std::move(note)}); };
  if (notes_.size() >= max_notes || !try_allocating(push)) {
    // A thread that is late with the note of an earlier epoch must not hide a later loss.
    for (Epoch seen = lossy_epoch_;
         seen < epoch && !lossy_epoch_.compare_exchange_weak(seen, epoch);) {
    }
  }
  on_note_();
}

std::optional<Host::Note> Host::take_note() {
  while (auto* oldest = notes_.front()) {
    auto [epoch, note] = std::move(*oldest);
    notes_.pop();
    if (epoch == epoch_) return std::move(note);
  }
  return {};
}

bool Host::serve() {
  if (const Epoch epoch = epoch_; epoch != served_epoch_) {
    if (!clear()) return true;
    served_epoch_ = epoch;
  }
  for (const auto& [number, context] : contexts_) context->report_if_broken();
  std::unique_lock lock{mutex_};
  if (epoch_ != served_epoch_) return true;
  if (!unfinished_) {
    if (jobs_.empty()) return false;
    unfinished_ = std::move(jobs_.front());
    jobs_.pop_front();
  }
  lock.unlock();
  work_on(*unfinished_);
  lock.lock();
  return unfinished_ || !jobs_.empty();
}

bool Host::clear() {
  unfinished_.reset();
  description_.clear();
  channels_.clear();
  if (contexts_.empty()) return true;
  if (tear_down_some(contexts_.begin()->second->session())) contexts_.erase(contexts_.begin());
  return contexts_.empty();
}

// ---- Jobs

void Host::work_on(const Job& job) {
  Answer answer{{.kind = job.is_asked ? Kind::reply : Kind::ended,
                 .tag = job.header.tag,
                 .subject = job.header.subject},
                {},
                job.care()};
  try {
    Outcome outcome = execute(job);
    if (!outcome) return;
    answer.body = std::move(*outcome);
  } catch (const Mistake& mistake) {
    answer.header.error = mistake.code().value();
    try_allocating([&] { answer.body = mistake.reason(); });
  } catch (const std::system_error& error) {
    answer.header.error = error.code().value();
  } catch (const std::exception&) {
    answer.header.error = ENOMEM;
  }
  unfinished_.reset();
  post(std::move(answer));
}

Host::Outcome Host::execute(const Job& job) {
  const std::uint32_t subject = job.header.subject;
  switch (job.header.kind) {
    case Kind::hello: return description_ = describe();
    case Kind::open: return as_body(open(subject, abi::decode<mailbox::Opening>(job.body)));
    case Kind::request: return forward(context_of(job), job.body);
    case Kind::open_xrcd:
      return as_body(
          open_hosts_xrcd(context_of(job).session(), abi::decode<mailbox::XrcdOpening>(job.body)));
    case Kind::read_tally: return as_body(context_of(job).tally());
    case Kind::end: return end(job);
    case Kind::open_channel: open_channel(subject); return "";
    case Kind::cm_command: return execute_on_channel(job);
    case Kind::close_channel: channels_.erase(subject); return "";
    case Kind::read_statistics:
      list(job);
      unfinished_.reset();
      return {};
    case Kind::read_counters:
      announce_link();  // No event tells of a new rate.
      return read_counters();
    default: fail(EOPNOTSUPP, "unknown request");
  }
}

Host::Context& Host::context_of(const Job& job) const {
  const auto found = contexts_.find(job.header.subject);
  require(found != contexts_.end(), EIO);
  return *found->second;
}

abi::Open::Reply Host::open(std::uint32_t number, const mailbox::Opening& opening) {
  require(!contexts_.contains(number) && tenant_.claim(), EBUSY);
  require(opening.doorbell <= UINT64_MAX - sizeof(abi::DoorbellQueue), EINVAL);
  auto context = std::make_unique<Context>(*this, number, opening);
  ++opened_[std::string{context->session().memory().method()}];
  contexts_.emplace(number, std::move(context));
  abi::Open::Reply reply = describe_to_opener(tenant_);
  reply.cores = 1;
  return reply;
}

template <class Request>
std::string Host::forward(Context& context, std::span<const std::byte> body) {
  const auto request = abi::decode<Request>(body);
  const auto reply = context.session().handle(request);
  Pins pins = pins_of(request);
  if constexpr (std::is_same_v<Request, abi::CreateQueuePair> ||
                std::is_same_v<Request, abi::CreateSrq>)
    pins.push_back({std::exchange(context.unimported_doorbell, {}), true});
  if constexpr (std::is_same_v<Request, abi::CreateSrq>) {
    context.srq_widths[reply.handle] = request.max_sge;
  } else if constexpr (std::is_same_v<Request, abi::DestroySrq>) {
    context.srq_widths.erase(request.handle);
  } else if constexpr (std::is_same_v<Request, abi::ModifySrq>) {
    const std::uint32_t width = context.srq_widths[request.handle];
    if ((request.mask & IBV_SRQ_MAX_WR) != 0)
      pins = {pinned_ring(request.ring, abi::receive_ring_shape(request.entries, width))};
  }
  for (const Pinned& each : pins) {
    if (!each.range.empty()) post(each);
  }
  return as_body(reply);
}

std::string Host::forward(Context& context, std::span<const std::byte> message) {
  using enum abi::Operation;
  require(message.size() >= sizeof(abi::RequestHeader), EINVAL);
  const auto body = message.subspan(sizeof(abi::RequestHeader));
  switch (abi::decode<abi::RequestHeader>(message).operation) {
    case query_port: return forward<abi::QueryPort>(context, body);
    case alloc_pd: return forward<abi::AllocPd>(context, body);
    case dealloc_pd: return forward<abi::DeallocPd>(context, body);
    case register_region: return forward<abi::RegisterRegion>(context, body);
    case reregister_region: return forward<abi::ReregisterRegion>(context, body);
    case deregister_region: return forward<abi::DeregisterRegion>(context, body);
    case locate_range: return forward<abi::LocateRange>(context, body);
    case create_window: return forward<abi::CreateWindow>(context, body);
    case destroy_window: return forward<abi::DestroyWindow>(context, body);
    case create_completion_queue: return forward<abi::CreateCompletionQueue>(context, body);
    case resize_completion_queue: return forward<abi::ResizeCompletionQueue>(context, body);
    case destroy_completion_queue: return forward<abi::DestroyCompletionQueue>(context, body);
    case create_srq: return forward<abi::CreateSrq>(context, body);
    case modify_srq: return forward<abi::ModifySrq>(context, body);
    case query_srq: return forward<abi::QuerySrq>(context, body);
    case destroy_srq: return forward<abi::DestroySrq>(context, body);
    case close_xrcd: return forward<abi::CloseXrcd>(context, body);
    case create_qp: return forward<abi::CreateQueuePair>(context, body);
    case open_qp: return forward<abi::OpenQueuePair>(context, body);
    case modify_qp: return forward<abi::ModifyQueuePair>(context, body);
    case query_qp: return forward<abi::QueryQueuePair>(context, body);
    case destroy_qp: return forward<abi::DestroyQueuePair>(context, body);
    case change_membership: return forward<abi::ChangeMembership>(context, body);
    default: fail_because(EOPNOTSUPP, "a card does not do that for its host");
  }
}

Host::Outcome Host::end(const Job& job) {
  Context& context = context_of(job);
  if (!tear_down_some(context.session())) return {};
  const mailbox::Tally last = context.tally();
  contexts_.erase(job.header.subject);
  return as_body(last);
}

// ---- rdma_cm

Host::Channel& Host::find_channel(std::uint32_t number) const {
  const auto found = channels_.find(number);
  require(found != channels_.end(), EBADF);
  return *found->second;
}

void Host::open_channel(std::uint32_t number) {
  require(number != 0 && !channels_.contains(number), EBUSY);
  channels_.emplace(number, std::make_unique<Channel>(*this, number));
}

std::string Host::execute_on_channel(const Job& job) {
  const auto [command, old_number] = abi::decode<mailbox::ChannelCommand>(job.body);
  Channel& channel = find_channel(job.header.subject);
  Channel* old = old_number != 0 ? &find_channel(old_number) : nullptr;
  const auto response = execute_cm_command(tenant_.manager(), channel, old, command.bytes);
  channel.update();
  if (old != nullptr) old->update();
  return as_body(response);
}

// ---- What the host is shown

void Host::list(const Job& job) {
  // Only a host that has begun afresh in the middle of a listing gets here with one under way.
  if (is_formatting_)
    fail_because(EBUSY, "the card is still busy with an earlier listing; try again");
  const auto wanted = abi::decode<mailbox::Listing>(job.body);
  monitor::Snapshot taken =
      server_.snapshot({.listener = listener_, .user = wanted.user, .is_host = true},
                       {wanted.with_qps, wanted.with_paths});
  // It takes the snapshot by value, since the future would otherwise keep it until the next one.
  // NOLINTNEXTLINE(performance-unnecessary-value-param)
  const auto format = [this, epoch = Epoch{served_epoch_}, tag = job.header.tag](auto listed) {
    Answer answer{{.kind = Kind::reply, .tag = tag}, {}, Care::in_the_background};
    if (!try_allocating([&] { answer.body = monitor::to_json(listed); }))
      answer.header.error = ENOMEM;
    is_formatting_ = false;
    post(epoch, std::move(answer));
  };
  is_formatting_ = true;
  try {
    listing_ = std::async(std::launch::async, format, std::move(taken));
  } catch (...) {
    is_formatting_ = false;
    throw;
  }
}

std::string Host::read_counters() const {
  const monitor::CounterBoard* board = server_.board();
  require(board != nullptr, EOPNOTSUPP);
  const monitor::CounterView counters{board->file_of(tenant_)};
  const std::vector<std::uint64_t> values = counters.read();
  std::string text;
  for (std::size_t index = 0; index < values.size(); ++index)
    text += fmt::format("{} {}\n", counters.names()[index], values[index]);
  return text;
}

std::string Host::describe() const {
  const net::LinkState& link = tenant_.link_state();
  mailbox::Description description{abi::device_name(tenant_.config().name), tenant_.guid(),
                                   static_cast<std::uint64_t>(link.rate.bits_per_second()),
                                   link.is_up ? 1U : 0U};
  for (std::size_t index = 0; index < description.gids.size(); ++index) {
    if (const net::Gid* gid = tenant_.gids().at(index))
      description.gids[index] = gid->address.ip.bytes;
  }
  return as_body(description);
}

void Host::announce_link() {
  if (description_.empty() || description_ == describe()) return;
  description_ = describe();
  post(Answer{{.kind = Kind::description}, description_});
}

void Host::list_clients(std::vector<const Client*>& clients) const {
  for (const auto& [number, context] : contexts_) clients.push_back(&context->client());
}

std::size_t Host::process_count() const {
  std::set<pid_t> processes;
  for (const auto& [number, context] : contexts_) processes.insert(context->client().process());
  return processes.size();
}

}  // namespace spindrift::control
