#include "control/server.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/mistake.hpp"
#include "control/host.hpp"
#include "control/snapshot.hpp"
#include "os/alarm.hpp"
#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::control {
namespace {

using Trigger = os::Poller::Trigger;

/// The source is in the low bits of a poller's tag. The rest name the peer, the watcher or the
/// listener.
enum class Source : std::uint8_t {
  wake = runtime::PollLoop::wake_tag,
  watcher,
  listener,
  stop,
  socket,
  process,
  cm_closure
};
constexpr unsigned source_bits = 3;

constexpr std::uint64_t tag(Source source, std::uint64_t peer = 0) {
  return peer << source_bits | static_cast<std::uint64_t>(source);
}

constexpr Duration backlog_retry = 1ms;
/// A teardown keeps other requests waiting for about this long at a time.
constexpr Duration max_teardown_time = 1ms;

// These say why a connection is turned away.
constexpr std::string_view not_admitted =
    "this user has no permission to use the engine, which root's `spindrift run` or `lab` started "
    "for its own command; run the program under that command, or start a daemon";
constexpr std::string_view over_quota =
    "the tenant has used up its max_sockets; end some of its programs, or raise that";
constexpr std::string_view out_of_memory = "the engine has no memory for another program";
constexpr std::string_view out_of_descriptors =
    "the engine has no descriptor left for another program; raise its limit of open files";

os::Descriptor open_spare() { return os::Descriptor{::open("/", O_PATH | O_CLOEXEC)}; }

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): a session that has been torn down allocates nothing
Server::Peer::~Peer() {
  if (client) {
    while (!client->session().tear_down()) {
    }
    for (const Tally& tally : tallies) *tally += client->session().payload();
  }
  client.reset();
  capture.reset();
  if (path_probe) control.call(0, [this] { path_probe.reset(); });
  // Closing would not do in an application whose forked child has a copy.
  if (socket) ::shutdown(socket->descriptor().get(), SHUT_RDWR);
}

Server::Server(runtime::CoreRuntime& runtime, Setup setup)
    : runtime_(runtime),
      lifetime_(setup.lifetime),
      fabric_(setup.fabric),
      open_address_space_(setup.open_address_space),
      board_(setup.board),
      logged_(setup.logged),
      admits_(std::move(setup.admits)),
      reload_(std::move(setup.reload)),
      poller_(runtime.control_poller()),
      stop_(poller_, std::move(setup.stop), tag(Source::stop)),
      spare_(open_spare()),
      on_backlog_([this] {
        if (!has_backlog_.exchange(true)) runtime_.wake_control_thread();
      }) {
  listen(nullptr, os::listen_in(setup.run_directory, abi::socket_name));
  if (!setup.founder) return;
  founder_ = add_peer(listeners_.front(), std::move(setup.founder));
  take_lease(peers_.at(*founder_));
}

void Server::send_refusal(const os::Descriptor& socket, int error, std::string_view reason) {
  struct {
    abi::ReplyHeader header;
    std::array<char, abi::max_message - sizeof(abi::ReplyHeader)> text;
  } refusal{{error}, {}};
  const std::size_t size = reason.copy(refusal.text.data(), refusal.text.size());
  os::send_message(socket,
                   std::as_bytes(std::span{&refusal, 1}).first(sizeof refusal.header + size));
}

void Server::add_listener(engine::Device& tenant, os::Descriptor socket) {
  listen(&tenant, std::move(socket));
}

void Server::listen(engine::Device* tenant, os::Descriptor socket) {
  const std::uint64_t index = next_listener_++;
  listeners_.emplace_back(
      runtime_.engine(), tenant, std::move(socket), poller_,
      ControlListener::Tags{tag(Source::listener, index), tag(Source::cm_closure, index)}, logged_);
}

ControlListener& Server::add_host(Host& host) {
  hosts_.push_back(&host);
  return *listener_of(host.device());
}

void Server::remove_host(const Host& host) { std::erase(hosts_, &host); }

void Server::watch(const os::Descriptor& descriptor, OnReadable on_readable) {
  watchers_.emplace_back(poller_, os::duplicate(descriptor.get()),
                         tag(Source::watcher, watchers_.size()), std::move(on_readable));
}

std::uint64_t Server::add_peer(ControlListener& listener, os::Descriptor socket) {
  // A peer that does not read its replies is dropped, not waited for.
  os::check(::fcntl(socket.get(), F_SETFL, O_NONBLOCK), "fcntl");
  const std::uint64_t id = next_id_++;
  try {
    Peer& peer = peers_.try_emplace(id, listener, runtime_.engine().control()).first->second;
    peer.socket.emplace(poller_, std::move(socket), tag(Source::socket, id));
  } catch (...) {
    const bool is_over_quota = listener.sockets().room() == 0;
    if (socket) send_refusal(socket, ENOMEM, is_over_quota ? over_quota : out_of_memory);
    peers_.erase(id);
    throw;
  }
  return id;
}

void Server::accept_peer(ControlListener& listener) {
  const auto turn_away = [](const os::Descriptor& socket) {
    try {
      send_refusal(socket, EMFILE, out_of_descriptors);
    } catch (const std::exception&) {
      return;  // The client has left already.
    }
  };
  const auto accept = [&] {
    return os::Descriptor{::accept4(listener.listener().get(), nullptr, nullptr, SOCK_CLOEXEC)};
  };
  if (os::Descriptor socket = accept()) {
    const ucred who = os::credentials_of(socket);
    if (admits_ && listener.tenant() == nullptr && !os::is_operator(who.uid) && !admits_(who.pid))
      return send_refusal(socket, EACCES, not_admitted);
    add_peer(listener, std::move(socket));
  } else if (errno == EMFILE || errno == ENFILE) {
    spare_ = {};
    turn_away(accept());
    spare_ = open_spare();
  }
}

void Server::serve(std::optional<Duration> timeout) {
  if (has_backlog_) timeout = std::min(timeout.value_or(backlog_retry), backlog_retry);
  if (has_busy_host_ ||
      std::ranges::any_of(peers_, [](const auto& entry) { return entry.second.is_closing; }))
    timeout = Duration{};
  const auto events = runtime_.wait_for_events(timeout);
  for (ControlListener& listener : listeners_) listener.failures().flush();
  note_usage();
  for (const epoll_event& event : events) on_event(event.data.u64);
  sweep();
  serve_hosts();
}

/// Each has one request served in a turn, as a peer does.
void Server::serve_hosts() {
  has_busy_host_ = false;
  for (Host* host : hosts_) {
    runtime_.read_control_clock();
    has_busy_host_ |= host->serve();
  }
}

void Server::on_event(std::uint64_t tagged) {
  const std::uint64_t id = tagged >> source_bits;
  const auto source = static_cast<Source>(tagged & ((1U << source_bits) - 1));
  if (source == Source::wake) return;
  if (source == Source::watcher) return watchers_[id].on_readable(watchers_[id].watch.descriptor());
  runtime_.read_control_clock();
  // A reload may have removed the listener since the poller reported it.
  const auto with_listener = [&](auto&& action) {
    for (ControlListener& each : listeners_) {
      if (each.has_tag(tagged)) action(each);
    }
  };
  try {
    switch (source) {
      case Source::listener: with_listener([this](auto& each) { accept_peer(each); }); break;
      case Source::socket: on_readable(id); break;
      case Source::process: drop(id); break;  // A child may be keeping its socket open.
      case Source::cm_closure: with_listener([](auto& each) { each.cm_channels().reap(); }); break;
      default: stopped_ = true;
    }
  } catch (const std::exception&) {
    if (source == Source::socket) drop(id);
  }
}

void Server::drop(std::uint64_t id) {
  const auto found = peers_.find(id);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  const auto pause_at = std::chrono::steady_clock::now() + max_teardown_time;
  while (peer.client && !peer.client->session().tear_down()) {
    if (std::chrono::steady_clock::now() < pause_at) continue;
    peer.is_closing = true;
    return;
  }
  peers_.erase(found);
}

void Server::finish_dropping(const engine::Device& device) {
  std::erase_if(peers_, [&](const auto& entry) {
    return entry.second.is_closing && &entry.second.client->session().device() == &device;
  });
}

void Server::sweep() {
  const Instant now = runtime_.engine().control().context().now;
  if (now >= next_flush_ && has_backlog_.exchange(false)) {
    next_flush_ = now + backlog_retry;
    for (auto& [id, peer] : peers_) {
      if (peer.client) peer.client->flush_events();
    }
  }
  for (auto next = peers_.begin(); next != peers_.end();) {
    const auto& [id, peer] = *next++;
    if (peer.is_closing || (peer.client && peer.client->session().memory().is_gone())) drop(id);
  }
}

void Server::on_readable(std::uint64_t id) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.is_closing || stopped_) return;
  const os::Descriptor& socket = found->second.socket->descriptor();
  std::array<std::byte, abi::max_message> buffer{};
  os::Received received;
  try {
    received = os::receive_message(socket, buffer);
  } catch (const std::bad_alloc&) {
    return;  // The request is still in the socket.
  }
  if (received.size < sizeof(abi::RequestHeader)) return drop(id);
  const auto message = std::span{buffer}.first(received.size);
  const auto header = abi::decode<abi::RequestHeader>(message);
  try {
    require(header.version == abi::client_protocol_version, EPROTONOSUPPORT);
    dispatch(header.operation,
             {id, found->second, message.subspan(sizeof header), received.descriptors});
  } catch (const Mistake& mistake) {
    send_refusal(socket, mistake.code().value(), mistake.reason());
  } catch (const std::system_error& error) {
    send_refusal(socket, error.code().value());
  } catch (const std::bad_alloc&) {
    send_refusal(socket, ENOMEM);
  }
}

engine::Device& Server::find_device(const Call& call, abi::DeviceName name) const {
  name.back() = '\0';
  for (const auto& device : runtime_.engine().devices()) {
    if (device->config().name == name.data() && call.viewer().sees(*device)) return *device;
  }
  fail(ENODEV, "no such device");
}

void Server::open(const Call& call) {
  Peer& peer = call.peer;
  require(!peer.client, EBUSY);
  const auto request = abi::decode<abi::Open>(call.body);
  engine::Device& device = find_device(call, request.device);
  require(peer.listener.leads_to(device), ENODEV);
  require(device.claim(), EBUSY);
  if (device.is_tenant()) finish_dropping(device);  // A restarted job needs its quotas back.

  const ucred who = os::credentials_of(peer.socket->descriptor());
  peer.lessees = lessees_of(peer);
  peer.tallies = {past_payload_};
  for (const std::uint64_t lessee : peer.lessees)
    peer.tallies.push_back(peers_.at(lessee).past_payload);
  if (os::Descriptor process = os::watch_process(who.pid)) {
    peer.process.emplace(poller_, std::move(process), tag(Source::process, call.id));
  }
  peer.doorbell = os::create_alarm();
  const Client& client = peer.client.emplace(
      on_backlog_, open_address_space_,
      Client::Opening{device, peer.listener.failures(), who, request.guard, call.take_descriptor(0),
                      call.take_descriptor(1), call.take_descriptor(2), request.arena_address});
  try {
    ++opened_[{&device, who.uid, std::string{client.session().memory().method()}}];
  } catch (...) {
    peer.client.reset();
    throw;
  }
  call.reply(describe_to_opener(device), {peer.doorbell.get(), client.async_events().get()});
}

/// Only the cores that have one of a context's queue pairs are woken by it.
void Server::create_qp(const Call& call) {
  engine::Session& session = call.client().session();
  const auto created = session.handle(abi::decode<abi::CreateQueuePair>(call.body));
  const auto core = static_cast<wire::CoreIndex>(created.core);
  try {
    if (!call.peer.doorbell_watches.contains(core)) {
      call.peer.doorbell_watches.try_emplace(core, runtime_.loop(core).wakers(),
                                             os::duplicate(call.peer.doorbell.get()),
                                             runtime::PollLoop::wake_tag, Trigger::edge);
    }
  } catch (...) {
    session.handle(abi::DestroyQueuePair{created.handle});
    throw;
  }
  call.reply(created);
}

void Server::close() {
  peers_.clear();
  for (ControlListener& listener : listeners_) listener.failures().flush();
  listeners_.clear();
  watchers_.clear();
}

void Server::forsake() noexcept {
  // Ending a watch would end the parent's, since the two share their epoll.
  for (const ControlListener& listener : listeners_) ::close(listener.listener().get());
  for (const Watcher& watcher : watchers_) ::close(watcher.watch.descriptor().get());
}

std::size_t Server::cm_channel_count() const {
  std::size_t count = 0;
  for (const ControlListener& listener : listeners_) count += listener.cm_channels().size();
  for (const Host* host : hosts_) count += host->cm_channel_count();
  return count;
}

monitor::Snapshot Server::snapshot(const Viewer& viewer, const abi::ReadStatistics& wanted) const {
  monitor::Snapshot taken = take_snapshot(runtime_, clients(), fabric_, viewer, wanted);
  for (const auto& [kind, count] : opened_) {
    const auto& [device, user, method] = kind;
    if (viewer.sees(*device, user)) taken.opened[method] += count;
  }
  for (const Host* host : hosts_) {
    if (viewer.listener.leads_to(host->device())) taken.cm.channels += host->cm_channel_count();
    if (!viewer.sees(host->device()) || !(viewer.is_host || viewer.is_operator())) continue;
    for (const auto& [method, count] : host->opened()) taken.opened[method] += count;
  }
  return taken;
}

std::vector<const Client*> Server::clients() const {
  std::vector<const Client*> open;
  for (const auto& [id, peer] : peers_) {
    if (peer.client) open.push_back(&*peer.client);
  }
  for (const Host* host : hosts_) host->list_clients(open);
  return open;
}

}  // namespace spindrift::control
