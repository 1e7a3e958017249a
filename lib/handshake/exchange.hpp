// The exchange makes a device's handshakes, on the control thread, and gives the cores their keys.
// A device without a key has one too, which only tells peers so.
//
//   initiator   offer ──►  ◄── answer   finish ──►  ◄── done   responder
//
// The initiator repeats its last packet until the next comes. It can receive from `answer` on, and
// the responder has both keys from `finish` on, so neither ever sends what the other cannot read.
#pragma once

#include <map>
#include <memory>

#include "crypto/tls.hpp"
#include "handshake/key_store.hpp"
#include "handshake/troubles.hpp"

namespace spindrift::handshake {

struct PeerStatus {
  wire::AddressPair ends;
  Protection protection = Protection::none;
  std::optional<wire::KeyId> key{};
};

class Exchange : NonMovable {
 public:
  explicit Exchange(const Context& context);

  /// Makes keys for that core's association, unless that is under way.
  void begin(wire::CoreIndex core, const net::ChannelKey& key);
  /// `body` runs from the BTH through the MAC.
  void on_packet(const wire::AddressPair& ends, wire::ByteView body);
  /// A sealed packet has named an epoch that no core has.
  void on_unknown_epoch(const wire::AddressPair& ends, wire::KeyEpochId id, const wire::Tag& tag);
  /// A peer has sent a greeting or a probe that was not sealed.
  void on_unsealed(const wire::AddressPair& ends);

  void follow(ReadKeys source, crypto::Keyring keys) {
    store_.follow(std::move(source), std::move(keys));
  }

  std::vector<wire::KeyId> key_ids() const { return store_.ids(); }
  std::vector<PeerStatus> peers() const;
  bool has_trouble_with(const wire::AddressPair& ends) const {
    return troubles_.time_since(ends).has_value();
  }
  std::size_t under_way() const { return initiated_.size() + answered_.size(); }
  const Counters& counters() const { return counters_; }

 private:
  using Message = wire::HandshakeMessage;
  using Key = std::shared_ptr<const crypto::ClusterKey>;

  /// A responder may have several for one association, since anyone can replay an old offer. So
  /// there the initiator's id is part of the name.
  struct Name {
    wire::CoreIndex core;
    net::ChannelKey association;
    wire::KeyEpochId initiator{};

    bool operator==(const Name&) const = default;
    // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison that the compiler writes
    std::strong_ordering operator<=>(const Name&) const = default;
  };

  struct Handshake final : Timer {
    Handshake(Exchange& its_exchange, const Name& its_name, Key its_key,
              crypto::TlsHandshake::Role role);
    void on_timer(Instant now) override;

    Exchange& exchange;
    Name name;
    Key key;
    bool is_ours;
    std::optional<crypto::TlsHandshake> tls;  // It goes once the keys have been exported.
    Message last;                             // This is what we sent last.
    Instant give_up_at;
    Duration backoff{};
  };
  using Table = std::map<Name, Handshake>;

  Handshake& add(Table& table, const Name& name, const Key& key);
  wire::KeyEpochId new_id(wire::CoreIndex core);
  void on_authentic(const wire::AddressPair& ends, const Message& message, const Key& key);
  bool on_initiators(const wire::AddressPair& ends, const Message& message, const Key& key);
  bool on_responders(const wire::AddressPair& ends, const Message& message);
  void on_forgotten(const wire::AddressPair& ends, const Message& notice);
  /// Gives TLS the peer's flight, and makes its reply our next packet.
  static bool advance(Handshake& handshake, wire::ByteView flight, Message::Kind next);
  bool install(Handshake& handshake);
  void end_handshakes_under_old_keys();
  void on_completed(const wire::AddressPair& ends);
  void send_last(Handshake& handshake);
  void send(const wire::AddressPair& ends, Message message, const Key& key);
  void refuse(const wire::AddressPair& ends, Protection cause);

  Context context_;
  KeyStore store_{context_, [this] { end_handshakes_under_old_keys(); }};
  Troubles troubles_{context_};
  EventLimit refusals_{16, 10ms};  // Each may cost a look-up of a next hop.
  Counters counters_;
  Table initiated_;
  Table answered_;
};

}  // namespace spindrift::handshake
