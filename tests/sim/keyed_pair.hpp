// Two simulated hosts under a key, and someone on the link who records, withholds and injects.
#pragma once

#include "sim/keys.hpp"
#include "sim/pair.hpp"

namespace spindrift::sim {

struct Recorded {
  wire::Envelope envelope;
  std::vector<std::uint8_t> payload;  // This is UDP's.

  bool is_sealed() const { return payload[0] == wire::channel_opcode::sealed; }
  Recorded reflected() const {
    Recorded back = *this;
    std::swap(back.envelope.source, back.envelope.destination);
    back.envelope.destination_mac = wire::emulated_mac(back.envelope.destination);
    return back;
  }
};

struct KeyedOptions {
  ibv_qp_type type = IBV_QPT_RC;
  PairOptions pair{};
  /// Host `a` has key 1. With 0, `b` has none.
  std::uint8_t key_of_b = 1;
  net::KeyLifetime lifetime{};
};

struct KeyedPair {
  explicit KeyedPair(const KeyedOptions& options = {})
      : files{std::make_shared<std::string>(key_line(1)),
              std::make_shared<std::string>(key_line(options.key_of_b))},
        world(options.pair.fabric, options.pair.seed),
        a(world, host(options, 0), options.pair.size, options.type),
        b(std::in_place, world, host(options, 1), options.pair.size, options.type) {
    world.set_tap([this](const wire::Frame& frame) {
      wire.push_back({frame.envelope, {frame.body.data(), &frame.ip_packet.back() + 1}});
      return passes(wire.back());
    });
    a.fill(world.random());
    if (options.type != abi::srd_type) connect(a.qp, b->qp, options.pair.connection);
    world.run_for(20ms);
  }

  HostOptions host(const KeyedOptions& options, std::size_t index) {
    HostOptions made = options.pair.device();
    if (index == 0 || options.key_of_b != 0) give_key(made, files.at(index));
    made.device.keys.lifetime = options.lifetime;
    made.device.notify = [this](const std::string& line) { log.push_back(line); };
    witness.watch(made);
    return made;
  }

  /// Puts it on the link as it is, and waits for any answer.
  void inject(const Recorded& frame, Duration wait = 100us) {
    wire::Packet packet = world.pool().copy_of(frame.payload);
    wire::prepend_headers(packet, frame.envelope);
    (frame.envelope.destination == a.host.address() ? b->host : a.host).inject(std::move(packet));
    world.run_for(wait);
  }

  /// Returns a frame from `a` to `b` with that packet and a good ICRC.
  Recorded with_icrc(wire::Packet packet, const wire::IpAddress& source) {
    const wire::Envelope envelope{.destination_mac = wire::emulated_mac(b->host.address()),
                                  .source = source,
                                  .destination = b->host.address(),
                                  .source_port = wire::first_source_port};
    wire::FrameTemplate{envelope}.complete(packet, envelope.source_port);
    const wire::ByteView payload = packet.bytes().subspan(wire::body_offset(packet.data()));
    return {envelope, {payload.begin(), payload.end()}};
  }

  /// Returns the latest sealed frame from `a` that is large enough to hold so many bytes.
  Recorded latest_with(std::size_t size) const {
    const auto found = std::ranges::find_if(wire.rbegin(), wire.rend(), [&](const Recorded& each) {
      return each.is_sealed() && each.envelope.source == a.host.address() &&
             each.payload.size() > size;
    });
    REQUIRE(found != wire.rend());
    return *found;
  }

  ibv_wc_status transfer(ibv_wr_opcode opcode, std::uint32_t size) {
    a.post(opcode, *b, size);
    return await(world, a.qp);
  }

  /// Sends `b` a datagram, which nothing above the seal would tell from its copy.
  void send_datagram() { a.post(IBV_WR_SEND, *b, 200); }

  std::size_t take_receives() {
    std::size_t count = 0;
    while (b->qp.poll_receive()) ++count;
    return count;
  }

  std::array<std::shared_ptr<std::string>, 2> files;
  NonceWitness witness;
  std::vector<std::string> log;
  std::vector<Recorded> wire;
  std::function<bool(const Recorded&)> passes = [](const Recorded& /*any*/) { return true; };
  World world;
  Side a;
  std::optional<Side> b;
};

inline const handshake::Exchange& exchange_of(const Side& side) {
  return side.host.device().keys().exchange();
}

inline handshake::PeerStatus peer_of(const Side& side) { return exchange_of(side).peers().at(0); }

}  // namespace spindrift::sim
