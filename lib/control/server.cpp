#include "control/server.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <algorithm>

#include "control/cm_commands.hpp"
#include "os/error.hpp"
#include "os/process.hpp"
#include "queue/connection.hpp"

namespace spindrift::control {
namespace {

using queue::Operation;
using Trigger = os::Poller::Trigger;

/// The low bits of a poller's tag. The rest name the peer or the channel.
enum class Source : std::uint8_t { listener, stop, socket, process, doorbell, cm_channel };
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

Client& Server::Call::client() const {
  if (!peer.client) fail(EINVAL, "no device is open");
  return *peer.client;
}

os::Descriptor Server::Call::take_descriptor(std::size_t index) const {
  return index < descriptors.size() ? std::move(descriptors[index]) : os::Descriptor{};
}

void Server::Call::reply(const auto& answer, std::initializer_list<int> with) const {
  os::send_message(peer.socket->descriptor(), queue::encode(queue::ReplyHeader{}, answer), with);
}

template <class Request>
void Server::Call::forward() const {
  reply(client().session().handle(queue::decode<Request>(body)));
}

Server::Server(engine::Engine& engine, Setup setup)
    : engine_(engine),
      lifetime_(setup.lifetime),
      statistics_(std::move(setup.statistics)),
      listener_(poller_, os::listen_in(setup.run_directory, queue::socket_name),
                tag(Source::listener)),
      stop_(poller_, std::move(setup.stop), tag(Source::stop)),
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
        case Source::cm_channel: cm_channels_.erase(id); break;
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

void Server::dispatch(Operation operation, const Call& call) {
  switch (operation) {
    case Operation::open: return open(call);
    case Operation::add_arena:
      call.client().add_arena(call.take_descriptor(0));
      return call.reply(queue::Done{});
    case Operation::create_domain: return call.forward<queue::CreateDomain>();
    case Operation::destroy_domain: return call.forward<queue::DestroyDomain>();
    case Operation::register_region: return call.forward<queue::RegisterRegion>();
    case Operation::deregister_region: return call.forward<queue::DeregisterRegion>();
    case Operation::create_event_channel: {
      const queue::Handle channel = call.client().create_channel();
      return call.reply(queue::Created{channel}, {call.client().channel_events(channel).get()});
    }
    case Operation::destroy_event_channel:
      call.client().destroy_channel(queue::decode<queue::DestroyEventChannel>(call.body).handle);
      return call.reply(queue::Done{});
    case Operation::create_completion_queue: return call.forward<queue::CreateCompletionQueue>();
    case Operation::destroy_completion_queue: return call.forward<queue::DestroyCompletionQueue>();
    case Operation::create_queue_pair: return call.forward<queue::CreateQueuePair>();
    case Operation::modify_queue_pair: return call.forward<queue::ModifyQueuePair>();
    case Operation::query_queue_pair: return call.forward<queue::QueryQueuePair>();
    case Operation::destroy_queue_pair: return call.forward<queue::DestroyQueuePair>();
    case Operation::reregister_region: return call.forward<queue::ReregisterRegion>();
    case Operation::locate_range: return call.forward<queue::LocateRange>();
    case Operation::create_window: return call.forward<queue::CreateWindow>();
    case Operation::destroy_window: return call.forward<queue::DestroyWindow>();
    case Operation::resize_completion_queue: return call.forward<queue::ResizeCompletionQueue>();
    case Operation::create_shared_queue: return call.forward<queue::CreateSharedQueue>();
    case Operation::modify_shared_queue: return call.forward<queue::ModifySharedQueue>();
    case Operation::query_shared_queue: return call.forward<queue::QuerySharedQueue>();
    case Operation::destroy_shared_queue: return call.forward<queue::DestroySharedQueue>();
    case Operation::open_xrc_domain: return open_xrc_domain(call);
    case Operation::close_xrc_domain: return call.forward<queue::CloseXrcDomain>();
    case Operation::open_queue_pair: return call.forward<queue::OpenQueuePair>();
    case Operation::change_membership: return call.forward<queue::ChangeMembership>();
    case Operation::open_cm_channel: return open_cm_channel(call);
    case Operation::cm_command: return execute_cm_command(call);
    case Operation::read_usage: return call.reply(call.peer.usage);
    case Operation::take_lease:
      call.peer.has_lease = true;
      return call.reply(queue::TakeLease::Reply{::getpid()});
    case Operation::release_lease: return release_lease(call);
    case Operation::read_statistics: {
      const os::Descriptor file{os::check(::memfd_create("stat", MFD_CLOEXEC), "memfd_create")};
      os::write_all(file.get(), statistics_(*this));
      return call.reply(queue::Done{}, {file.get()});
    }
  }
  fail(EOPNOTSUPP, "unknown request");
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

void Server::open_xrc_domain(const Call& call) {
  std::optional<engine::DomainFile> file;
  if (const os::Descriptor given = call.take_descriptor(0)) {
    // A copy of the application's own descriptor would keep its locks alive.
    file = {os::id_of(given),
            os::Descriptor{::open(os::path_of(given.get()).c_str(), O_PATH | O_CLOEXEC)}};
  }
  call.reply(call.client().session().handle(queue::decode<queue::OpenXrcDomain>(call.body),
                                            std::move(file)));
}

void Server::open_cm_channel(const Call& call) {
  auto [ours, theirs] = CmChannel::make_sockets();
  const std::uint64_t inode = os::id_of(theirs).second;
  const bool is_new = cm_channels_
                          .try_emplace(inode, engine_.core().cm, poller_, std::move(ours),
                                       tag(Source::cm_channel, inode))
                          .second;
  require(is_new, EBUSY);
  call.reply(queue::Done{}, {theirs.get()});
}

void Server::execute_cm_command(const Call& call) {
  std::array<CmChannel*, 2> channels{};
  const std::size_t count = call.descriptors.size();
  require(count > 0, EMFILE);  // the kernel drops a descriptor that we have no room for
  require(count <= channels.size(), EINVAL);
  for (std::size_t index = 0; index < count; ++index) {
    const auto [device, inode] = os::id_of(call.descriptors[index]);
    const auto found = cm_channels_.find(inode);
    require(found != cm_channels_.end() && device == os::id_of(listener_.descriptor()).first,
            EBADF);
    channels.at(index) = &found->second;
  }
  const auto command = queue::decode<queue::CmCommand>(call.body);
  const auto response =
      control::execute_cm_command(engine_.core().cm, *channels[0], channels[1], command.bytes);
  for (std::size_t index = 0; index < count; ++index) {
    channels.at(index)->update(call.descriptors[index]);
  }
  // Before the reply, so that the application's next close is the last.
  call.descriptors.clear();
  call.reply(response);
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
  std::erase_if(cm_channels_, [](const auto& entry) { return has_hung_up(entry.second.socket()); });
  stopped_ = !is_wanted();
  call.reply(queue::ReleaseLease::Reply{stopped_ ? 1U : 0U});
}

bool Server::is_wanted() const {
  if (stopped_) return false;
  if (lifetime_ == Lifetime::with_founder) {
    return peers_.contains(founder_) && peers_.at(founder_).has_lease;
  }
  return !cm_channels_.empty() || std::ranges::any_of(peers_, [](const auto& entry) {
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
