#include "control/server.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::control {
namespace {

using Trigger = os::Poller::Trigger;

/// The low bits of a poller's tag. The rest name the peer.
enum class Source : std::uint8_t { listener, stop, socket, process, doorbell, cm_closure };
constexpr unsigned source_bits = 3;

constexpr std::uint64_t tag(Source source, std::uint64_t peer = 0) {
  return peer << source_bits | static_cast<std::uint64_t>(source);
}

constexpr Duration backlog_retry = 1ms;

os::Descriptor open_spare() { return os::Descriptor{::open("/", O_PATH | O_CLOEXEC)}; }

bool has_hung_up(const os::Descriptor& socket) {
  pollfd state{socket.get(), POLLRDHUP, 0};
  return ::poll(&state, 1, 0) > 0;
}

/// Of the process that made the connection.
ucred credentials_of(const os::Descriptor& socket) {
  ucred who{};
  socklen_t size = sizeof who;
  os::check(::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &who, &size), "getsockopt");
  return who;
}

}  // namespace

Server::Server(engine::Engine& engine, Setup setup)
    : engine_(engine),
      lifetime_(setup.lifetime),
      statistics_(std::move(setup.statistics)),
      listener_(poller_, os::listen_in(setup.run_directory, queue::socket_name),
                tag(Source::listener)),
      stop_(poller_, std::move(setup.stop), tag(Source::stop)),
      cm_channels_(engine.core().cm),
      cm_closures_(poller_, os::duplicate(cm_channels_.closures()), tag(Source::cm_closure)),
      spare_(open_spare()),
      founder_(add_peer(std::move(setup.founder))) {
  peers_.at(founder_).has_lease = true;
}

std::uint64_t Server::add_peer(os::Descriptor socket) {
  // A peer that does not read its replies is dropped, not waited for.
  os::check(::fcntl(socket.get(), F_SETFL, O_NONBLOCK), "fcntl");
  const std::uint64_t id = next_id_++;
  try {
    peers_[id].socket.emplace(poller_, std::move(socket), tag(Source::socket, id));
  } catch (...) {
    peers_.erase(id);
    throw;
  }
  return id;
}

void Server::accept_peers() {
  const auto accept = [this] {
    return os::Descriptor{::accept4(listener_.descriptor().get(), nullptr, nullptr, SOCK_CLOEXEC)};
  };
  if (os::Descriptor socket = accept()) {
    add_peer(std::move(socket));
  } else if (errno == EMFILE || errno == ENFILE) {
    spare_ = {};
    accept();
    spare_ = open_spare();
  }
}

void Server::serve(std::optional<Duration> timeout) {
  if (!backlogged_.empty()) timeout = std::min(timeout.value_or(backlog_retry), backlog_retry);
  const auto events = poller_.wait(timeout);
  engine_.read_clock();
  note_usage();
  for (const epoll_event& event : events) {
    const std::uint64_t id = event.data.u64 >> source_bits;
    const auto source = static_cast<Source>(event.data.u64 & ((1U << source_bits) - 1));
    try {
      switch (source) {
        case Source::listener: accept_peers(); break;
        case Source::stop: stopped_ = true; break;
        case Source::socket: on_readable(id); break;
        case Source::process: peers_.erase(id); break;  // a child may be keeping its socket open
        case Source::doorbell: break;
        case Source::cm_closure: cm_channels_.reap(); break;
      }
    } catch (const std::exception&) {
      if (source == Source::socket) peers_.erase(id);
    }
  }
  sweep();
}

void Server::sweep() {
  for (EventStream* stream = backlogged_.front(); stream != nullptr;) {
    std::exchange(stream, backlogged_.after(*stream))->flush();
  }
  std::erase_if(peers_, [](const auto& entry) {
    const std::optional<Client>& client = entry.second.client;
    return client && client->session().memory().is_gone();
  });
}

void Server::on_readable(std::uint64_t id) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || stopped_) return;
  const os::Descriptor& socket = found->second.socket->descriptor();
  std::array<std::byte, queue::largest_message> buffer{};
  os::Received received = os::receive_message(socket, buffer);
  if (received.size < sizeof(queue::RequestHeader)) {
    peers_.erase(found);
    return;
  }
  const auto message = std::span{buffer}.first(received.size);
  const auto header = queue::decode<queue::RequestHeader>(message);
  queue::ReplyHeader refusal;
  try {
    require(header.version == queue::client_protocol_version, EPROTONOSUPPORT);
    dispatch(header.operation,
             {id, found->second, message.subspan(sizeof header), received.descriptors});
    return;
  } catch (const std::system_error& error) {
    refusal.error = error.code().value();
  } catch (const std::bad_alloc&) {
    refusal.error = ENOMEM;
  }
  os::send_message(socket, std::as_bytes(std::span{&refusal, 1}));
}

void Server::open(const Call& call) {
  Peer& peer = call.peer;
  require(!peer.client, EBUSY);
  auto request = queue::decode<queue::Open>(call.body);
  request.device.back() = '\0';
  const auto& devices = engine_.devices();
  const auto device = std::ranges::find_if(
      devices, [&](const auto& known) { return known->config().name == request.device.data(); });
  require(device != devices.end(), ENODEV);

  const ucred who = credentials_of(peer.socket->descriptor());
  peer.lessees = lessees_of(who.pid);
  if (os::Descriptor process = os::watch_process(who.pid)) {
    peer.process.emplace(poller_, std::move(process), tag(Source::process, call.id));
  }
  // It is never read, so each write is a new edge and waking costs one system call.
  const auto& doorbell = peer.doorbell.emplace(
      poller_, os::Descriptor{os::check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")},
      tag(Source::doorbell), Trigger::edge);
  const Client& client =
      peer.client.emplace(engine_, backlogged_,
                          Client::Opening{**device, who, request.guard, call.take_descriptor(0),
                                          call.take_descriptor(1)});
  ++opened_[std::string{client.session().memory().method()}];

  const engine::DeviceConfig& config = (*device)->config();
  call.reply(queue::Open::Reply{config.guid(),
                                static_cast<std::uint64_t>(config.link.rate.bits_per_second()),
                                config.mtu, 0, config.address.bytes},
             {doorbell.descriptor().get(), client.async_events().get()});
}

/// A lab answers for everything in it, and a shared engine's users each for their own commands.
std::vector<std::uint64_t> Server::lessees_of(pid_t process) const {
  const std::vector<pid_t> lineage = os::lineage_of(process);
  std::vector<std::uint64_t> lessees;
  for (const auto& [id, peer] : peers_) {
    if (!peer.has_lease) continue;
    if ((id == founder_ && lifetime_ == Lifetime::with_founder) ||
        std::ranges::count(lineage, credentials_of(peer.socket->descriptor()).pid) > 0) {
      lessees.push_back(id);
    }
  }
  return lessees;
}

void Server::note_usage() {
  for (auto& [id, peer] : peers_) {
    if (!peer.client) continue;
    const Usage usage = peer.client->session().usage();
    for (const std::uint64_t lessee : peer.lessees) {
      const auto found = peers_.find(lessee);
      if (found != peers_.end()) found->second.usage = std::max(found->second.usage, usage);
    }
    if (usage == Usage::transferred) peer.lessees.clear();
  }
}

void Server::release_lease(const Call& call) {
  call.peer.has_lease = false;
  // The command's programs have ended, but their sockets may not have come up yet.
  std::erase_if(peers_, [&](const auto& entry) {
    return entry.first != call.id && has_hung_up(entry.second.socket->descriptor());
  });
  cm_channels_.reap();
  stopped_ = !is_wanted();
  call.reply(queue::ReleaseLease::Reply{stopped_ ? 1U : 0U});
}

bool Server::is_wanted() const {
  if (stopped_) return false;
  if (lifetime_ == Lifetime::with_founder) {
    return peers_.contains(founder_) && peers_.at(founder_).has_lease;
  }
  return cm_channels_.size() > 0 || std::ranges::any_of(peers_, [](const auto& entry) {
           return entry.second.has_lease || entry.second.client.has_value();
         });
}

std::vector<const Client*> Server::clients() const {
  std::vector<const Client*> open;
  for (const auto& [id, peer] : peers_) {
    if (peer.client) open.push_back(&*peer.client);
  }
  return open;
}

}  // namespace spindrift::control
