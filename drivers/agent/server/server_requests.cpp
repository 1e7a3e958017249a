// Answers each request, or passes it to the card.
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "agent/server/server.hpp"
#include "base/mistake.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace spindrift::agent {

using abi::Operation;
using abi::mailbox::Kind;

Context& Server::Call::context() const {
  if (!peer.context) fail(EINVAL, "no device is open");
  return *peer.context;
}

void Server::dispatch(const Call& call) {
  const auto header = abi::decode<abi::RequestHeader>(call.message);
  require(header.version == abi::client_protocol_version, EPROTONOSUPPORT);
  const PeerId id = call.id;
  switch (header.operation) {
    case Operation::open: return open(call);
    case Operation::create_event_channel: {
      const abi::Handle channel = call.context().create_channel();
      return reply(id, abi::Created{channel}, {call.context().channel_events(channel).get()});
    }
    case Operation::destroy_event_channel:
      call.context().destroy_channel(abi::decode<abi::DestroyEventChannel>(call.body()).handle);
      return answer(id, {});
    case Operation::destroy_completion_queue:
    case Operation::destroy_qp:
    case Operation::destroy_srq:
      return forward(call, Kind::request, call.message, [this, id](Peer& peer, const auto& raised) {
        reply(id, peer.context->without_recalled(abi::decode<abi::Destroyed>(raised.bytes())));
      });
    case Operation::open_xrcd: return open_xrcd(call);
    case Operation::close_xrcd:
      return forward(call, Kind::request, call.message,
                     [this, id, closed = abi::decode<abi::CloseXrcd>(call.body())](
                         Peer& peer, const Card::Reply& done) {
                       peer.context->xrcds.erase(closed.handle);
                       answer(id, done);
                     });
    case Operation::open_cm_channel: return open_cm_channel(call);
    case Operation::cm_command: return execute_cm_command(call);

    case Operation::take_lease:
      call.peer.account = std::make_shared<Account>();
      call.peer.has_lease = true;
      return reply(id, abi::TakeLease::Reply{});  // The engine is no process of this machine's.
    case Operation::release_lease:
      call.peer.has_lease = false;
      return reply(id, abi::ReleaseLease::Reply{});
    case Operation::read_usage:
      if (!call.peer.account) return reply(id, abi::ReadUsage::Reply::nothing);
      return read_account(call, [this, id](const Account& sum) { reply(id, sum.usage); });
    case Operation::read_payload:
      require(call.peer.account != nullptr, EACCES);
      return read_account(call, [this, id](const Account& sum) { reply(id, sum.payload); });

    case Operation::read_statistics:
      card_.require_present();
      call.peer.wanted_listing = abi::decode<abi::ReadStatistics>(call.body());
      return start_next_listing();
    case Operation::map_counters:
      require_device(abi::decode<abi::MapCounters>(call.body()).device);
      call.peer.wants_counters = call.peer.is_sampling = true;
      next_refresh_ = {};
      return;
    case Operation::start_capture:
      fail_because(EPERM, "the frames are on the card; capture them there, as its operator");
    case Operation::send_probes:
    case Operation::read_echoes:
      fail_because(EPERM, "a host may not send probes; do this on the card, as its operator");
    case Operation::reload:
      fail_because(EOPNOTSUPP,
                   "this is an agent, which has no configuration; reload the daemon on the card");
    case Operation::add_arena:
      fail_because(EOPNOTSUPP, "a card shares no memory with its host, and takes no arenas");
    default:
      // The card knows which of the others it serves.
      require(header.operation > Operation::open && header.operation < Operation::reload,
              EOPNOTSUPP);
      forward(call, Kind::request, call.message,
              [this, id](Peer& /*peer*/, const Card::Reply& done) { answer(id, done); });
  }
}

// ---- Contexts

/// Whoever has the container can reach every program's pinned memory, and cannot be made to give it
/// back. So the choice of a user lasts as long as the agent.
void Server::admit(uid_t user) {
  if (user == 0 || std::ranges::count(users_, user) > 0) return;
  if (has_named_users_) {
    fail_because(EACCES, "the agent does not serve user ", user,
                 "; start it with a --user for each user, who must all trust each other");
  }
  if (!users_.empty()) {
    fail_because(EACCES, "the agent serves only user ", users_.front(),
                 ", who was the first to use the device; restart it, with a --user for each user "
                 "if they trust each other");
  }
  users_.push_back(user);
  os::log(concatenate("user ", user, " is the first to use the device, and no other may now"));
}

void Server::require_device(abi::DeviceName name) const {
  card_.require_present();
  name.back() = '\0';
  require(!files_.name().empty() && files_.name() == name.data(), ENODEV);
}

void Server::open(const Call& call) {
  Peer& peer = call.peer;
  require(!peer.window, EBUSY);
  require_device(abi::decode<abi::Open>(call.body()).device);
  admit(peer.who.uid);
  watch_process(call.id, peer);

  auto context = std::make_unique<Context>(on_backlog_);
  // Each lease covers its own command's processes.
  const std::vector<pid_t> lineage = os::lineage_of(peer.who.pid);
  for (const auto& [id, lessee] : peers_) {
    const bool covers = peer.who.pid != 0 ? std::ranges::count(lineage, lessee.who.pid) > 0
                                          : lessee.who.pid == 0 && lessee.who.uid == peer.who.uid;
    if (lessee.has_lease && covers) context->accounts.push_back(lessee.account);
  }
  const AddressRange window = peer.window.emplace(windows_).range();
  peer.context = std::move(context);
  abi::mailbox::Opening opening{window.start, peer.who.pid, peer.who.uid};
  os::name_of(peer.who.pid).copy(opening.command.data(), opening.command.size());

  card_.ask(
      Kind::open, call.id, bytes_of(opening),
      [this, id = call.id, window](const Card::Reply& opened) {
        Peer* opener = find(id);
        if (opener == nullptr || !opener->context) return;
        if (opened.error != 0) {
          opener->context.reset();
          opener->window.reset();
          return answer(id, opened);
        }
        opener->context->is_open = true;
        auto device = opened.as<abi::Open::Reply>();
        device.first_io_address = window.start;
        device.io_addresses = window.size();
        reply(id, device, {kick_.get(), opener->context->async_events().get(), container_.get()});
      });
}

void Server::forward(const Call& call, Kind kind, Bytes body, OnSuccess on_success) {
  call.context();
  card_.ask(kind, call.id, body,
            [this, id = call.id, on_success = std::move(on_success)](const Card::Reply& done) {
              Peer* peer = find(id);
              if (peer == nullptr || !peer->context) return;
              done.error == 0 ? on_success(*peer, done) : answer(id, done);
            });
}

void Server::open_xrcd(const Call& call) {
  std::shared_ptr<XrcdName> name;
  if (!call.descriptors.empty()) {
    const os::Descriptor& given = call.descriptors.front();
    std::erase_if(xrcd_names_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<XrcdName>& known = xrcd_names_[os::id_of(given)];
    name = known.lock();
    if (!name) {
      // A copy of the program's own descriptor would keep its locks alive.
      os::Descriptor file{::open(os::path_of(given.get()).c_str(), O_PATH | O_CLOEXEC)};
      known = name = std::make_shared<XrcdName>(XrcdName{++last_xrcd_name_, std::move(file)});
    }
  }
  const abi::mailbox::XrcdOpening opening{abi::decode<abi::OpenXrcd>(call.body()),
                                          name ? name->number : 0};
  forward(call, Kind::open_xrcd, bytes_of(opening),
          [this, id = call.id, name](Peer& peer, const Card::Reply& opened) {
            peer.context->xrcds[opened.as<abi::Created>().handle] = name;
            answer(id, opened);
          });
}

// ---- rdma_cm

void Server::open_cm_channel(const Call& call) {
  card_.require_present();
  admit(call.peer.who.uid);
  call.peer.has_used_cm = true;
  reap_channels();
  // If the program never gets the socket, it closes here, and the channel is reaped.
  const auto socket = std::make_shared<os::Descriptor>(cm_channels_.open());
  card_.ask(Kind::open_channel, cm_channels_.find(*socket), {},
            [this, id = call.id, socket](const Card::Reply& opened) {
              opened.error == 0 ? answer(id, {}, {socket->get()}) : answer(id, opened);
            });
}

void Server::execute_cm_command(const Call& call) {
  // The kernel drops a descriptor that we have no room for.
  require(!call.descriptors.empty(), EMFILE);
  call.peer.has_used_cm = true;
  reap_channels();  // The command may want a port that one of those had.
  const auto sockets = std::make_shared<std::vector<os::Descriptor>>(std::move(call.descriptors));
  const std::array<CmChannels::Number, 2> numbers{
      cm_channels_.find(sockets->front()),
      sockets->size() > 1 ? cm_channels_.find(sockets->at(1)) : 0};
  const abi::mailbox::ChannelCommand command{abi::decode<abi::CmCommand>(call.body()), numbers[1]};
  card_.ask(Kind::cm_command, numbers[0], bytes_of(command),
            [this, id = call.id, sockets, numbers](const Card::Reply& response) {
              cm_channels_.update(numbers[0], sockets->front());
              if (numbers[1] != 0) cm_channels_.update(numbers[1], sockets->at(1));
              // Our copies close before the reply, so that the program's next close is the last.
              sockets->clear();
              answer(id, response);
            });
}

// ---- What commands ask

void Server::read_account(const Call& call, const std::function<void(const Account&)>& on_account) {
  const std::shared_ptr<Account> account = call.peer.account;
  const auto is_covered = [account](const Peer& peer) {
    return peer.context && std::ranges::count(peer.context->accounts, account) > 0;
  };
  const auto add_up = [this, account, is_covered, on_account] {
    Account sum = *account;
    for (const auto& [id, peer] : peers_) {
      if (is_covered(peer)) sum.add(peer.context->tally);
    }
    on_account(sum);
  };
  // A session that is ending fails to answer this, but only after it has given its last tally.
  const auto awaited = std::make_shared<std::size_t>();
  for (const auto& [id, peer] : peers_) {
    if (!is_covered(peer)) continue;
    ++*awaited;
    card_.ask(Kind::read_tally, id, {}, [this, asked = id, awaited, add_up](const auto& tally) {
      if (const Peer* each = find(asked); each != nullptr && each->context && tally.error == 0)
        each->context->tally = abi::decode<abi::mailbox::Tally>(tally.bytes());
      if (--*awaited == 0) add_up();
    });
  }
  if (*awaited == 0) add_up();
}

/// The card takes one at a time, so peers take turns.
void Server::start_next_listing() {
  const auto wants_one = [](const auto& entry) { return entry.second.wanted_listing.has_value(); };
  while (!is_listing_) {
    auto next = std::find_if(peers_.upper_bound(last_listed_), peers_.end(), wants_one);
    if (next == peers_.end()) next = std::ranges::find_if(peers_, wants_one);
    if (next == peers_.end()) return;
    const PeerId id = last_listed_ = next->first;
    const abi::ReadStatistics wanted = std::exchange(next->second.wanted_listing, {}).value();
    const abi::mailbox::Listing listing{wanted.with_qps, wanted.with_paths, next->second.who.uid};
    refusing(id, [&] {
      card_.require_present();
      card_.ask(Kind::read_statistics, 0, bytes_of(listing), [this, id](const Card::Reply& json) {
        is_listing_ = false;
        refusing(id, [&] {
          if (json.error != 0) return answer(id, json);
          const os::Descriptor file{os::check(::memfd_create("stat", MFD_CLOEXEC), "memfd_create")};
          os::write_all(file.get(), json.body);
          answer(id, {}, {file.get()});
        });
        start_next_listing();
      });
      is_listing_ = true;
    });
  }
}

}  // namespace spindrift::agent
