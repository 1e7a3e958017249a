#include "agent/server/server.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/mistake.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/socket.hpp"

namespace spindrift::agent {
namespace {

/// The source is in the low bits of a poller's tag, and the rest name the peer.
enum class Source : std::uint8_t { listener, card, cm_closure, stop, socket, process };
constexpr unsigned source_bits = 3;

constexpr std::uint64_t tag(Source source, std::uint64_t peer = 0) {
  return peer << source_bits | static_cast<std::uint64_t>(source);
}

constexpr Duration backlog_retry = 1ms;
/// The counters in sysfs say that they are no older than this.
constexpr Duration counters_lifespan = 500ms;
constexpr Duration while_sampled = 5ms;

os::Descriptor open_spare() { return os::Descriptor{::open("/", O_PATH | O_CLOEXEC)}; }

os::Descriptor listen_to_all(const std::filesystem::path& directory) {
  // A user who found the socket closed, even for a moment, would take it for someone else's.
  const mode_t mask = ::umask(0111);
  os::Descriptor listener = os::listen_in(directory, abi::socket_name);
  ::umask(mask);
  std::filesystem::permissions(directory / abi::socket_name, std::filesystem::perms{0666});
  return listener;
}

/// Returns false if the other end has gone, or does not read its replies.
bool send_reply(const os::Descriptor& socket, const Card::Reply& reply,
                std::span<const int> with = {}) {
  const abi::ReplyHeader header{reply.error};
  std::string message{reinterpret_cast<const char*>(&header), sizeof header};
  message += reply.body.substr(0, abi::max_message - sizeof header);
  try {
    os::send_message(socket, std::as_bytes(std::span{message}), with);
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace

Server::Peer::Peer(os::Poller& poller, os::Descriptor connection, std::uint64_t tag)
    : socket(std::move(connection)),
      requests(std::in_place, poller, os::duplicate(socket.get()), tag),
      who(os::credentials_of(socket)) {}

Server::Server(Setup setup)
    : container_(setup.container),
      kick_(setup.kick),
      users_(std::move(setup.users)),
      has_named_users_(!users_.empty()),
      windows_(setup.io_addresses, std::move(setup.unmap)),
      files_(std::move(setup.sysfs_root)),
      card_(setup.mailbox, *this),
      listener_(poller_, listen_to_all(setup.run_directory), tag(Source::listener)),
      card_events_(poller_, os::duplicate(card_.events().get()), tag(Source::card)),
      cm_closures_(poller_, os::duplicate(cm_channels_.closures().get()), tag(Source::cm_closure)),
      spare_(open_spare()) {
  if (setup.stop) stop_.emplace(poller_, std::move(setup.stop), tag(Source::stop));
}

Server::~Server() = default;

void Server::serve(std::optional<Duration> timeout) {
  card_.flush();
  Duration wait = counters_lifespan;
  if (card_.is_present() && !is_refreshing_)
    wait = std::max<Duration>(next_refresh_ - Clock::now(), {});
  if (has_backlog_) wait = std::min(wait, backlog_retry);
  for (const epoll_event& event : poller_.wait(std::min(wait, timeout.value_or(wait))))
    on_ready(event.data.u64);
  if (std::exchange(has_backlog_, false)) {
    for (auto& [id, peer] : peers_) {
      if (peer.context) peer.context->flush_events();
    }
  }
  refresh_counters();
  card_.flush();
}

void Server::on_ready(std::uint64_t tagged) {
  const auto id = static_cast<PeerId>(tagged >> source_bits);
  switch (static_cast<Source>(tagged & ((1U << source_bits) - 1))) {
    case Source::listener: return accept_peer();
    case Source::card: return card_.serve();
    case Source::cm_closure: return reap_channels();
    case Source::socket: return read_request(id);
    case Source::process: return drop(id);  // A child may be keeping its socket open.
    case Source::stop: stopped_ = true;
  }
}

// ---- Peers

Server::Peer* Server::find(PeerId id) {
  const auto found = peers_.find(id);
  return found != peers_.end() ? &found->second : nullptr;
}

void Server::accept_peer() {
  const auto accept = [&] {
    return os::Descriptor{
        ::accept4(listener_.descriptor().get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
  };
  if (os::Descriptor socket = accept()) {
    while (peers_.contains(++last_peer_)) {
    }
    try {
      peers_.try_emplace(last_peer_, poller_, std::move(socket), tag(Source::socket, last_peer_));
    } catch (const std::system_error&) {
      return;  // The program finds that its socket has closed.
    }
  } else if (errno == EMFILE || errno == ENFILE) {
    spare_ = {};
    send_reply(accept(), {EMFILE,
                          "the agent has no descriptor left for another program; raise its limit "
                          "of open files"});
    spare_ = open_spare();
  }
}

void Server::watch_process(PeerId id, Peer& peer) {
  if (os::Descriptor process = os::watch_process(peer.who.pid))
    peer.process.emplace(poller_, std::move(process), tag(Source::process, id));
}

void Server::read_request(PeerId id) {
  Peer* peer = find(id);
  if (peer == nullptr || peer->has_left) return;
  std::array<std::byte, abi::max_message> buffer{};
  os::Received received;
  try {
    received = os::receive_message(peer->socket, buffer);
  } catch (const std::system_error&) {
    return drop(id);
  }
  if (received.size < sizeof(abi::RequestHeader)) return drop(id);
  if (peer->is_cut_off) return;
  if (std::exchange(peer->is_asking, true)) return drop(id);
  refusing(id, [&] {
    dispatch({id, *peer, std::span{buffer}.first(received.size), received.descriptors});
  });
}

void Server::refusing(PeerId id, FunctionRef step) {
  try {
    step();
  } catch (const Mistake& mistake) {
    answer(id, {mistake.code().value(), mistake.reason()});
  } catch (const std::system_error& error) {
    answer(id, {error.code().value()});
  }
}

void Server::answer(PeerId id, const Card::Reply& reply, std::initializer_list<int> with) {
  Peer* peer = find(id);
  if (peer == nullptr || peer->has_left || peer->is_cut_off) return;
  peer->is_asking = false;
  if (!send_reply(peer->socket, reply, with)) drop(id);
}

void Server::drop(PeerId id) {
  Peer* peer = find(id);
  if (peer == nullptr || peer->has_left) return;
  if (!peer->context) {
    peers_.erase(id);
    return;
  }
  peer->has_left = true;
  peer->requests.reset();
  peer->process.reset();
  card_.ask(abi::mailbox::Kind::end, id, {}, [this, id](const Card::Reply& last) {
    if (Peer* gone = find(id); gone != nullptr && gone->context && last.error == 0)
      gone->context->tally = last.as<abi::mailbox::Tally>();
    peers_.erase(id);
  });
}

void Server::cut_off(PeerId id) {
  Peer& peer = peers_.at(id);
  if (peer.has_left || !peer.window) {
    peers_.erase(id);
    return;
  }
  peer.window->clear();
  peer.is_cut_off = true;
  // The other direction stays, to show when the program lets go of its window.
  ::shutdown(peer.socket.get(), SHUT_WR);
  peer.context.reset();
}

void Server::reap_channels() {
  for (const CmChannels::Number number : cm_channels_.reap())
    card_.ask(abi::mailbox::Kind::close_channel, number);
}

// ---- The card

void Server::on_description(const abi::mailbox::Description& description) {
  update_files([&] { files_.describe(description); });
}

void Server::on_event(const abi::mailbox::Event& event) {
  using Type = abi::mailbox::Event::Type;
  if (event.type == Type::channel_filled || event.type == Type::channel_emptied)
    return cm_channels_.set_filled(event.subject, event.type == Type::channel_filled);
  if (const Peer* peer = find(event.subject); peer != nullptr && peer->context)
    peer->context->on_event(event);
}

void Server::on_ended(std::uint32_t session, const abi::mailbox::Tally& tally) {
  Peer* peer = find(session);
  if (peer == nullptr || !peer->context) return;
  if (!peer->has_left) {
    os::log(concatenate(
        "process ", peer->who.pid,
        " has lost its device, whose rings were overwritten, unmapped or out of reach"));
  }
  peer->context->tally = tally;
  cut_off(session);
}

void Server::on_loss() {
  is_ready_ = false;
  next_refresh_ = next_counter_files_ = {};
  update_files([&] { files_.show_as_down(); });
  for (auto next = peers_.begin(); next != peers_.end();) {
    auto& [id, peer] = *next++;
    if (!peer.context || !peer.context->is_open) continue;
    // Nobody knows what it has done, and `run` must not say that it did nothing.
    peer.context->tally.usage = abi::ReadUsage::Reply::transferred;
    cut_off(id);
  }
  cm_channels_.close_all();
  // By this the provider knows to open its devices afresh.
  std::erase_if(peers_,
                [](const auto& entry) { return entry.second.has_used_cm && !entry.second.window; });
}

// ---- The device's files

void Server::refresh_counters() {
  if (!card_.is_present() || is_refreshing_ || Clock::now() < next_refresh_) return;
  is_refreshing_ = true;
  card_.ask(abi::mailbox::Kind::read_counters, 0, {},
            [this](const Card::Reply& counters) { on_counters(counters); });
}

void Server::on_counters(const Card::Reply& counters) {
  is_refreshing_ = false;
  const Clock::time_point now = Clock::now();
  bool has_counters = false;
  update_files([&] {
    if (counters.error != 0) return;
    files_.set_counters(counters.body);
    has_counters = true;
    if (now < next_counter_files_) return;
    next_counter_files_ = now + counters_lifespan;
    files_.write_counters();
  });
  is_ready_ = card_.is_present() && !files_.name().empty();

  bool is_sampled = false;
  for (auto next = peers_.begin(); next != peers_.end();) {
    auto& [id, peer] = *next++;
    is_sampled |= peer.is_sampling;
    if (!std::exchange(peer.wants_counters, false)) continue;
    if (has_counters) {
      reply(id, abi::Done{}, {files_.counters().get()});
    } else {
      answer(id, counters.error != 0 ? counters : Card::Reply{EIO});
    }
  }
  if (card_.is_present()) next_refresh_ = now + (is_sampled ? while_sampled : counters_lifespan);
}

void Server::update_files(FunctionRef step) {
  try {
    step();
  } catch (const std::exception& error) {
    if (std::exchange(last_complaint_, error.what()) != error.what())
      os::log("programs may see the device as it was: " + last_complaint_);
  }
}

}  // namespace spindrift::agent
