#include "handshake/exchange.hpp"

#include <algorithm>

#include "base/allocation.hpp"

namespace spindrift::handshake {
namespace {

using Kind = wire::HandshakeMessage::Kind;
using Role = crypto::TlsHandshake::Role;

constexpr Duration first_backoff = 1ms;
constexpr Duration max_backoff = 250ms;
constexpr Duration patience = 5s;
/// Each role has this many at most, and the oldest gives way.
constexpr std::size_t max_handshakes = 1024;

}  // namespace

Exchange::Handshake::Handshake(Exchange& its_exchange, const Name& its_name, Key its_key, Role role)
    : Timer(its_exchange.context_.timers),
      exchange(its_exchange),
      name(its_name),
      key(std::move(its_key)),
      is_ours(role == Role::client),
      tls(std::in_place, role, key),
      last{.traffic_class = name.association.traffic_class},
      give_up_at(exchange.context_.now + patience) {
  wake_by(give_up_at);
}

void Exchange::Handshake::on_timer(Instant now) {
  if (now < give_up_at) {
    try_allocating(exchange.context_.allocation_failures, [this] { exchange.send_last(*this); });
    return;
  }
  if (last.kind != Kind::done) ++exchange.counters_.timeouts;
  (is_ours ? exchange.initiated_ : exchange.answered_).erase(Name{name});
}

Exchange::Exchange(const Context& context) : context_(context) {}

Exchange::Handshake& Exchange::add(Table& table, const Name& name, const Key& key) {
  if (table.size() == max_handshakes) {
    table.erase(std::ranges::min_element(table, {},
                                         [](const auto& each) { return each.second.give_up_at; }));
  }
  const Role role = &table == &initiated_ ? Role::client : Role::server;
  return table.try_emplace(name, *this, name, key, role).first->second;
}

wire::KeyEpochId Exchange::new_id(wire::CoreIndex core) {
  return wire::KeyEpochId{static_cast<std::uint32_t>(context_.random.secret()) << wire::core_bits |
                          core};
}

void Exchange::begin(wire::CoreIndex core, const net::ChannelKey& key) {
  const Name name{core, key};
  const Key& first = store_.keys().front();
  if (const auto present = initiated_.find(name); present != initiated_.end()) {
    if (present->second.key->id() == first->id() && !present->second.last.data.empty()) return;
    initiated_.erase(present);
  }
  Handshake& handshake = add(initiated_, name, first);
  handshake.last.initiator = new_id(core);
  handshake.last.responder = wire::KeyEpochId{key.remote_core};
  if (advance(handshake, {}, Kind::offer)) send_last(handshake);
}

// ---- Receiving

void Exchange::on_packet(const wire::AddressPair& ends, wire::ByteView body) {
  const auto message = Message::parse(body);
  const Key key = message ? store_.find(message->key) : nullptr;
  if (key && key->has_made(ends.peer, ends.local.ip, body))
    return on_authentic(ends, *message, key);
  ++counters_.rejected;
  if (!message || key) return;
  const bool has_key = !store_.keys().empty();
  if (message->kind == Kind::keyless) {
    if (has_key) troubles_.note(ends, Protection::peer_has_no_key);
    return;
  }
  const Protection cause = has_key ? Protection::wrong_key : Protection::peer_needs_key;
  // Only an offer is answered, or two ends could refuse each other's refusals for ever.
  message->kind == Kind::offer ? refuse(ends, cause) : troubles_.note(ends, cause);
}

void Exchange::on_authentic(const wire::AddressPair& ends, const Message& message, const Key& key) {
  bool is_sound = true;
  switch (message.kind) {
    case Kind::offer:
    case Kind::finish: is_sound = on_initiators(ends, message, key); break;
    case Kind::answer:
    case Kind::done: is_sound = on_responders(ends, message); break;
    case Kind::forgotten: on_forgotten(ends, message); break;
    case Kind::refusal: troubles_.note(ends, Protection::wrong_key); break;
    case Kind::keyless: is_sound = false;
  }
  if (!is_sound) ++counters_.rejected;
}

bool Exchange::on_initiators(const wire::AddressPair& ends, const Message& message,
                             const Key& key) {
  const Name name{core_of(message.responder),
                  {ends, message.traffic_class, core_of(message.initiator)},
                  message.initiator};
  const auto found = answered_.find(name);
  const bool is_new = found == answered_.end();
  if (is_new && (message.kind != Kind::offer || name.core >= context_.host.cores())) return false;
  Handshake& handshake = is_new ? add(answered_, name, key) : found->second;
  Message& last = handshake.last;
  if (message.kind == Kind::finish && message.responder != last.responder) return false;

  bool is_sound = true;
  if (last.kind == Kind::offer) {  // We have sent nothing yet.
    last.initiator = message.initiator;
    last.responder = new_id(name.core);
    is_sound = advance(handshake, message.data, Kind::answer);
  } else if (message.kind == Kind::finish && last.kind == Kind::answer) {
    is_sound = advance(handshake, message.data, Kind::done) && install(handshake);
    if (is_sound) on_completed(ends);
  }
  if (is_sound) {
    send_last(handshake);
  } else {
    answered_.erase(name);
  }
  return is_sound;
}

bool Exchange::on_responders(const wire::AddressPair& ends, const Message& message) {
  const Name name{core_of(message.initiator),
                  {ends, message.traffic_class, core_of(message.responder)}};
  const auto found = initiated_.find(name);
  // It may well be a second copy, since packets are repeated.
  if (found == initiated_.end() || found->second.last.initiator != message.initiator) return true;
  Handshake& handshake = found->second;
  Message& last = handshake.last;
  if (message.kind == Kind::answer && last.kind == Kind::offer) {
    last.responder = message.responder;
    if (!advance(handshake, message.data, Kind::finish) || !install(handshake)) {
      initiated_.erase(found);
      return false;
    }
    send_last(handshake);
  } else if (message.kind == Kind::done && last.kind == Kind::finish &&
             message.responder == last.responder) {
    initiated_.erase(found);
    on_completed(ends);
    context_.host.call(name.core,
                       [&] { context_.host.associations(name.core).confirm(message.initiator); });
  }
  return true;
}

void Exchange::on_forgotten(const wire::AddressPair& ends, const Message& notice) {
  wire::Tag tag{};
  if (notice.data.size() != tag.size()) return;
  wire::Reader{notice.data.data()}.bytes(tag);
  Host& host = context_.host;
  for (wire::CoreIndex core = 0; core < host.cores(); ++core)
    host.call(core, [&] { host.associations(core).on_forgotten(ends, notice.responder, tag); });
}

void Exchange::on_unknown_epoch(const wire::AddressPair& ends, wire::KeyEpochId id,
                                const wire::Tag& tag) {
  if (store_.keys().empty()) return refuse(ends, Protection::peer_needs_key);
  // A stranger who has seen an id in a handshake must not be able to have it denied.
  const auto names_it = [id](const auto& each) {
    return (each.second.is_ours ? each.second.last.initiator : each.second.last.responder) == id;
  };
  if (std::ranges::any_of(initiated_, names_it) || std::ranges::any_of(answered_, names_it)) return;
  send(ends, {.kind = Kind::forgotten, .responder = id, .data = {tag.begin(), tag.end()}},
       store_.keys().front());
}

void Exchange::on_unsealed(const wire::AddressPair& ends) {
  refuse(ends, Protection::peer_has_no_key);
}

// ---- Keys

bool Exchange::advance(Handshake& handshake, wire::ByteView flight, Kind next) {
  auto reply = handshake.tls ? handshake.tls->advance(flight) : std::nullopt;
  if (!reply || reply->size() > Message::max_data) return false;
  handshake.last.kind = next;
  handshake.last.data = std::move(*reply);
  handshake.backoff = first_backoff;
  return true;
}

bool Exchange::install(Handshake& handshake) {
  // The caller must learn of a failure, so that it does not tell the peer that the keys are here.
  bool is_installed = false;
  try_allocating(context_.allocation_failures, [&] {
    const crypto::StackWiper wiper;
    const auto keys = handshake.tls.value().export_keys();
    if (!keys) return;
    const Message& last = handshake.last;
    net::KeyEpoch::Names names{last.initiator, last.responder, handshake.key->id()};
    auto sending = context_.settings.create_cipher(keys->initiators);
    auto receiving = context_.settings.create_cipher(keys->responders);
    if (!handshake.is_ours) {
      std::swap(names.own, names.peers);
      std::swap(sending, receiving);
    }
    auto epoch = std::make_unique<net::KeyEpoch>(names, std::move(sending), std::move(receiving));
    const Name& name = handshake.name;
    context_.host.call(name.core, [&] {
      net::Association* association = context_.host.associations(name.core).to(name.association);
      is_installed = association != nullptr && association->install(epoch, !handshake.is_ours);
    });
  });
  handshake.tls.reset();
  return is_installed;
}

/// One of those could otherwise still install an epoch of a key that is no longer accepted.
void Exchange::end_handshakes_under_old_keys() {
  const auto is_old = [this](const auto& each) { return !store_.find(each.second.key->id()); };
  std::erase_if(initiated_, is_old);
  std::erase_if(answered_, is_old);
}

void Exchange::on_completed(const wire::AddressPair& ends) {
  ++counters_.completed;
  troubles_.clear(ends);
}

// ---- Sending

void Exchange::send_last(Handshake& handshake) {
  if (handshake.is_ours) {
    handshake.wake_by(context_.now + handshake.backoff);
    handshake.backoff = std::min(2 * handshake.backoff, max_backoff);
  }
  send(handshake.name.association.ends, handshake.last, handshake.key);
}

void Exchange::send(const wire::AddressPair& ends, Message message, const Key& key) {
  if (key) message.key = key->id();
  std::vector<std::uint8_t> body = message.encode();
  const wire::Mac mac = key ? key->mac_of(ends.local.ip, ends.peer, body) : wire::Mac{};
  body.insert(body.end(), mac.begin(), mac.end());
  context_.host.send(ends, message.traffic_class, body);
}

void Exchange::refuse(const wire::AddressPair& ends, Protection cause) {
  troubles_.note(ends, cause);
  if (!refusals_.admits(context_.now)) return;
  const Key key = store_.keys().empty() ? nullptr : store_.keys().front();
  send(ends, {.kind = key ? Kind::refusal : Kind::keyless}, key);
}

std::vector<PeerStatus> Exchange::peers() const {
  std::vector<net::AssociationStatus> associations;
  if (!store_.keys().empty()) {
    context_.host.for_each_association(
        [&](const net::Association& each) { associations.push_back(each.status()); });
  }
  std::map<wire::AddressPair, PeerStatus> by_ends;
  for (const auto& [ends, cause] : troubles_.recent()) by_ends[ends] = {ends, cause};
  for (const net::AssociationStatus& each : associations) {
    const wire::AddressPair& ends = each.key.ends;
    PeerStatus& peer =
        by_ends.try_emplace(ends, PeerStatus{ends, Protection::handshake}).first->second;
    // A trouble may be forged, and the peer's own packets since then, or just now, disprove it.
    const Duration since = troubles_.time_since(ends).value_or(Duration::max());
    if (each.sends_under && each.silence <= std::max<Duration>(since, 1s))
      peer = {ends, Protection::sealed, each.sends_under};
  }
  std::vector<PeerStatus> all;
  all.reserve(by_ends.size());
  for (const auto& [ends, peer] : by_ends) all.push_back(peer);
  return all;
}

}  // namespace spindrift::handshake
