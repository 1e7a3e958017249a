// A peer that drops, repeats and rewrites real frames, and gives each a good ICRC or MAC.
#include <utility>
#include "fuzz/party.hpp"
#include "sim/cm_host.hpp"
#include "sim/keys.hpp"

namespace spindrift::fuzz {
namespace {

/// This says what the hosts speak, and so what is rewritten.
enum class Wire : std::uint8_t { plain, channel, handshake, sealed };

/// With this a rewritten packet passes its tag, as if its forger had the keys.
class NoCipher final : public net::Cipher {
  void encrypt(std::uint32_t number, const wire::AssociatedData& /*associated*/,
               wire::ByteView plaintext, std::uint8_t* to) override {
    wire::Writer out{to};
    out.bytes(plaintext);
    out.u64(number);
    out.u64(0);
  }
  bool decrypt(std::uint32_t /*number*/, const wire::AssociatedData& /*associated*/,
               std::span<std::uint8_t> /*text*/, const wire::Tag& /*tag*/) override {
    return true;
  }
};

class Meddler : NonMovable {
 public:
  Meddler(sim::World& world, Script& script, Wire spoken)
      : world_(world), script_(script), spoken_(spoken) {
    world.set_tap([this](const wire::Frame& frame) {
      ++frames_;
      const bool is_sealed = spoken_ == Wire::sealed;
      if (spoken_ < Wire::handshake || wire::is_handshake(frame.body) != is_sealed) {
        if (heard_.size() == max_heard) heard_.pop_front();
        // The end of a tag is where an ICRC would be.
        const wire::ByteView body{frame.body.data(),
                                  frame.body.size() + (is_sealed ? wire::icrc_size : 0)};
        heard_.push_back({frame.envelope, {body.begin(), body.end()}});
      }
      return (std::exchange(drops_, drops_ >> 1) & 1) == 0;
    });
  }
  ~Meddler() { world_.set_tap({}); }

  void play(auto&& act_as_application) {
    for (int step = 0; step < 200 && script_.has_more(); ++step) {
      switch (script_.below(8)) {
        case 0: drops_ = script_.number(2); break;
        case 1: wait(Duration{1us} * (1 << script_.below(18))); break;
        case 2:
        case 3:
        case 4: act_as_application(); break;
        default: forge();
      }
      world_.run_for(3us);
    }
  }

 private:
  static constexpr std::size_t max_heard = 32;
  static constexpr std::uint64_t max_frames_in_a_wait = 256;

  struct Heard {
    wire::Envelope envelope;
    std::vector<std::uint8_t> body;
  };

  /// A SEND that finds no receive is rightly retried for ever, which would take all the time.
  void wait(Duration length) {
    const std::uint64_t enough = frames_ + max_frames_in_a_wait;
    world_.run_until([&] { return frames_ >= enough; }, length);
  }

  void forge() {
    if (heard_.empty()) return;
    auto [envelope, body] = heard_[heard_.size() - 1 - script_.below(heard_.size())];
    for (std::size_t count = script_.below(8); count > 0; --count) {
      std::uint8_t& byte = body[script_.below(std::min<std::size_t>(body.size(), 256))];
      switch (script_.below(8)) {
        case 0: body.resize(wire::bth_size + script_.below(4200)); break;
        case 1: envelope.traffic_class = script_.byte(); break;
        case 2:
        case 3: byte += static_cast<std::uint8_t>(script_.below(9) - 4); break;
        default: byte = script_.byte();
      }
    }
    if (spoken_ == Wire::handshake && script_.below(4) != 0) sign(envelope, body);
    // A number from the future gets past the replay window.
    if (spoken_ == Wire::sealed && script_.below(4) != 0)
      wire::Writer{&body[8]}.u32(20'000 + ++forged_);
    wire::Packet frame = world_.pool().copy_of(body);
    spoken_ == Wire::sealed ? wire::prepend_headers(frame, envelope)
                            : wire::FrameTemplate{envelope}.complete(frame, envelope.source_port);
    world_.host(0).inject(std::move(frame));
  }

  static void sign(const wire::Envelope& envelope, std::span<std::uint8_t> body) {
    static const auto key = crypto::parse_keys(sim::key_line(1)).front();
    if (body.size() < sizeof(wire::Mac)) return;
    const std::size_t size = body.size() - sizeof(wire::Mac);
    wire::Writer{&body[size]}.bytes(
        key->mac_of(envelope.source, envelope.destination, body.first(size)));
  }

  sim::World& world_;
  Script& script_;
  Wire spoken_;
  std::uint32_t forged_ = 0;
  std::deque<Heard> heard_;
  std::uint64_t frames_ = 0;
  std::uint32_t drops_ = 0;
};

/// The frames that are rewritten are all between the first two hosts.
void with_meddled_hosts(Input input, Wire spoken, auto&& meddle) {
  const bool spray = spoken != Wire::plain;
  Script script{input};
  sim::World world{{.rate = BitRate::gigabits(10), .delay = 1us}, 1};
  const std::size_t kind = script.below(8);
  // Hosts that take runs also merge what arrives, forged frames included.
  sim::HostOptions options{.cores = 1 + kind % 2, .takes_runs = (kind & 2) != 0};
  if (spray && (kind & 4) != 0) options.device.link_state.frame_limit = 1500;
  options.device.spray = spray;
  const std::vector<std::string> names = congestion::algorithm_names();
  options.device.channel_controller =
      congestion::find_algorithm(names[script.below(names.size())]).value();
  if (spoken >= Wire::handshake) {
    sim::give_key(options);
    options.device.keys.lifetime.packets = 8U << script.below(8);
    if (spoken == Wire::sealed && script.below(4) != 0) {
      options.device.keys.create_cipher = [](const crypto::PacketKey& /*unused*/) {
        return std::make_unique<NoCipher>();
      };
    }
  }
  for (int count = 0; count < 3; ++count) world.add_host(options);
  {
    Meddler meddler{world, script, spoken};
    meddle(world, script, meddler);
  }
  {
    Party stranger{world, world.host(2)};
    Party neighbour{world, world.host(1)};
    stranger.check_that_it_reaches(neighbour, world);
  }
  world.run_for(100s);
  property::expect(world.pool().in_use() == 0, "packet buffers leaked");
}

void meddle_with_transfers(sim::World& world, Script& script, Meddler& meddler) {
  std::array parties{Party{world, world.host(0)}, Party{world, world.host(1)}};
  parties[0].connect(parties[1]);
  world.run_for(20us);
  meddler.play([&] {
    const std::size_t from = script.below(2);
    parties[from].poll();
    parties[from].post(parties[1 - from], script);
  });
  for (const Party& party : parties) party.check();
}

void answer(sim::CmApplication& application, std::size_t choice) {
  const cm::Event event = application.next();
  cm::Identifier& identifier = *(event.subject != nullptr ? event.subject : event.owner);
  switch (choice) {
    case 0: return identifier.reject(28, {});
    case 1: return identifier.disconnect();
    case 2: return identifier.establish();
    default: return identifier.accept({}, 1);
  }
}

}  // namespace

void plain_frames(Input input) { with_meddled_hosts(input, Wire::plain, meddle_with_transfers); }

void channel_packets(Input input) {
  with_meddled_hosts(input, Wire::channel, meddle_with_transfers);
}

void handshake_packets(Input input) {
  with_meddled_hosts(input, Wire::handshake, meddle_with_transfers);
}

void sealed_packets(Input input) { with_meddled_hosts(input, Wire::sealed, meddle_with_transfers); }

void cm_messages(Input input) {
  with_meddled_hosts(input, Wire::plain, [](sim::World& world, Script& script, Meddler& meddler) {
    sim::CmApplication client{world.host(0)};
    sim::CmApplication server{world.host(1)};
    server.listen(cm::PortSpace::tcp, 4);
    server.listen(cm::PortSpace::udp, 4);
    meddler.play([&] {
      const std::size_t choice = script.below(10);
      try {
        if (choice < 8) return answer(choice % 2 == 0 ? client : server, choice / 2);
        client.connect(server.address, {}, choice == 8 ? cm::PortSpace::tcp : cm::PortSpace::udp);
      } catch (const std::system_error&) {
        return;  // it had no event, or that answer does not fit its state
      }
    });
  });
}

}  // namespace spindrift::fuzz
