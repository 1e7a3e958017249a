#include "property/trial.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <utility>

#include "property/stream.hpp"
#include "sim/fuse.hpp"
#include "sim/keys.hpp"

namespace spindrift::property {
namespace {

using sim::Application;

constexpr std::uint8_t usual_timeout = 14;  // 67 ms
constexpr std::uint8_t long_timeout = 18;   // 1 s

struct Connection {
  std::array<std::size_t, 2> hosts{};
  std::array<End, 2> ends;
  std::array<std::unique_ptr<Stream>, 2> streams;  // each from the end of the same index
  std::uint32_t psn = 0;
  bool disturbed = false;

  void allow(std::initializer_list<ibv_wc_status> statuses) {
    disturbed = true;
    for (const auto& stream : streams) stream->allow(statuses);
  }
  /// Resets or destroys one end.
  void discard(std::size_t side, bool destroy) {
    End& end = ends[side];
    if (destroy) {
      end.qp.reset();
    } else if (end.qp) {
      end.qp->move_to(IBV_QPS_RESET);
      for (const auto& stream : streams) stream->poll();
    }
    end.discarded = true;
    end.has_forgotten |= !destroy;
    for (const auto& stream : streams) stream->on_discarded();
  }
  bool is_finished() const { return streams[0]->is_finished() && streams[1]->is_finished(); }
};

class Trial {
 public:
  Trial(std::uint64_t seed, Tally& tally, std::optional<double> lateness,
        const std::function<void(sim::HostOptions&)>& give_key = {}, bool has_cards = false);
  void run();
  sim::World& world() { return world_; }

 private:
  void start_application(std::size_t host);
  bool on_frame(const wire::Frame& frame);
  void open(Connection& connection);
  void finish(Connection& connection);
  void act();
  void disturb(Connection& connection);
  void restart(std::size_t host);
  void disturb_network();
  void poll();
  void run_for(Duration length);
  void count(std::size_t host);

  Tally& tally_;
  std::optional<double> lateness_;
  bool has_cards_;
  Random random_;
  fabric::Conditions conditions_;
  sim::World world_;
  Ledger ledger_;
  Instant greetings_pass_at_{};
  std::vector<std::pair<std::size_t, wire::Packet>> old_greetings_;
  bool partition_to_come_;
  std::uint8_t timeout_ = partition_to_come_ ? long_timeout : usual_timeout;
  bool has_strayed_ = false;
  double disturbance_;
  std::array<sim::Host*, 2> hosts_{};
  std::array<std::unique_ptr<Application>, 2> applications_;
  std::list<Connection> connections_;
};

Trial::Trial(std::uint64_t seed, Tally& tally, std::optional<double> lateness,
             const std::function<void(sim::HostOptions&)>& give_key, bool has_cards)
    : tally_(tally),
      lateness_(lateness),
      has_cards_(has_cards),
      random_(seed),
      conditions_(with_switches(draw_conditions(random_), random_)),
      world_(conditions_, random_.next()),
      partition_to_come_(random_.chance(0.15)),
      disturbance_(one_of(random_, {0.0, 0.01, 0.03})) {
  const std::uint32_t transport = give_key ? 7 : random_.below(8);
  engine::BufferLimits limits;
  if (random_.chance(0.2)) {
    limits.early = spray::Budget::of_buffers(random_.below(24), 16);
    timeout_ = long_timeout;  // with no room to reorder, a round trip may gain only one packet
  }
  if (random_.chance(0.15)) limits.retained = spray::Budget::of_buffers(1 + random_.below(24), 16);
  const bool v6 = random_.chance(0.25);
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    sim::HostOptions options{.cores = one_of<std::size_t>(random_, {1, 1, 2, 3}), .limits = limits};
    if (v6)
      options.address = wire::IpAddress::parse(host == 0 ? "2001:db8::1" : "2001:db8::2").value();
    options.device.spray = transport > 1 || (transport == 1 && host == 0);
    if (random_.chance(0.1))
      std::swap(options.device.channel_controller, options.device.plain_controller);
    if (random_.chance(0.4)) draw_control(random_, options.device);
    net::LinkState& link = options.device.link_state;
    link.rate = conditions_.rate.value_or(link.rate);
    if (v6) link.frame_limit = 4208;
    draw_port(random_, options);
    // Only a channel can cut its packets to fit.
    if (transport > 3 && random_.chance(0.3))
      link.frame_limit = one_of<std::uint16_t>(random_, {576, 1500});
    if (give_key) give_key(options);
    hosts_[host] = &world_.add_host(options);
    start_application(host);
  }
  if (transport == 2 || transport == 3) greetings_pass_at_ = world_.now() + random_.up_to(4ms);
  world_.set_tap([this](const wire::Frame& frame) { return on_frame(frame); });
}

void Trial::start_application(std::size_t host) {
  const auto is_lent = [this](const memory::Copy& copy) {
    has_strayed_ |= !ledger_.covers(copy.address, copy.length);
    return true;
  };
  if (has_cards_ && random_.chance(0.8)) draw_card(random_, *hosts_[host]);
  applications_[host] = std::make_unique<Application>(
      world_, *hosts_[host],
      sim::MemoryBehaviour{lateness_.value_or(one_of(random_, {0.0, 0.0, 0.1})), is_lent});
}

bool Trial::on_frame(const wire::Frame& frame) {
  if (frame.body[0] != wire::ud_send_only) return true;
  if (old_greetings_.size() < 8) {
    if (wire::Packet copy = world_.pool().copy_of(frame.body)) {
      wire::FrameTemplate{frame.envelope}.complete(copy, frame.envelope.source_port);
      old_greetings_.emplace_back(frame.envelope.source == hosts_[0]->address() ? 0 : 1, copy);
    }
  }
  return world_.now() >= greetings_pass_at_;
}

void Trial::open(Connection& connection) {
  // Far from the last connection's, as the specification asks when a queue pair is reused.
  connection.psn = connection.streams[0] ? connection.psn + (1U << 22)
                                         : one_of(random_, {0U, ~random_.below(300), 0x7fff80U});
  const sim::ConnectionOptions options{
      .mtu = static_cast<ibv_mtu>(IBV_MTU_256 + random_.below(5)),
      .psn = connection.psn,
      .timeout = timeout_,
      .rnr_timer = one_of<std::uint8_t>(random_, {1, 6, 12}),
      .reads = one_of<std::uint8_t>(random_, {1, 2, 16}),
      .traffic_class = one_of<std::uint8_t>(random_, {0, 0, 0, 0x60})};
  auto& [near, far] = connection.ends;
  for (std::size_t side = 0; side < 2; ++side) {
    End& end = connection.ends[side];
    end.application = applications_[connection.hosts[side]].get();
    if (!end.qp) end.qp = std::make_unique<Application::QueuePair>(*end.application);
    end.discarded = end.has_forgotten = false;
  }
  sim::connect(*near.qp, *far.qp, options);
  const std::uint32_t mtu = transport::mtu_bytes(options.mtu);
  connection.streams[0] = std::make_unique<Stream>(near, far, ledger_, random_, mtu);
  connection.streams[1] = std::make_unique<Stream>(far, near, ledger_, random_, mtu);
  connection.disturbed = false;
}

/// Lets the connection's work end one way or the other, checks it, and resets both ends.
void Trial::finish(Connection& connection) {
  for (const auto& stream : connection.streams) stream->close();
  const auto has_ended = [&] {
    poll();
    for (const Connection& each : connections_) {
      for (const auto& stream : each.streams) stream->post_receives(SIZE_MAX);
    }
    return connection.is_finished();
  };
  expect(world_.run_until(has_ended, 60s), "requests never completed");
  // An acknowledgement may overtake a completion that is crossing the bus.
  for (const auto& application : applications_)
    const sim::Card::Request posted{application->context().card()};
  for (End& end : connection.ends) {
    if (!end.discarded && connection.disturbed) end.qp->move_to(IBV_QPS_ERR);
  }
  poll();
  for (const auto& stream : connection.streams) {
    stream->verify();
    tally_["requests that succeeded"] += stream->succeeded();
  }
  for (std::size_t side = 0; side < 2; ++side) connection.discard(side, random_.chance(0.3));
}

void Trial::disturb(Connection& connection) {
  const std::size_t side = random_.below(2);
  Stream& stream = *connection.streams[side];
  // Whatever happens to one end, the other may be left talking to nobody.
  connection.allow({IBV_WC_RETRY_EXC_ERR});
  if (connection.streams[1 - side]->unconfirmed() > 0) ++tally_["departures after a delivery"];
  switch (random_.below(9)) {
    case 7:
      ++tally_["unmappings"];
      stream.allow({IBV_WC_LOC_PROT_ERR});
      return stream.unmap_a_page(false, random_.chance(0.8));
    case 8:
      ++tally_["unmappings"];
      stream.allow({IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR});
      return stream.unmap_a_page(true, random_.chance(0.8));
    case 0: ++tally_["resets"]; return connection.discard(side, false);
    case 1: ++tally_["destructions"]; return connection.discard(side, true);
    case 2: return connection.ends[side].qp->move_to(IBV_QPS_ERR);
    case 3:
      ++tally_["deregistrations"];
      stream.allow({IBV_WC_LOC_PROT_ERR});
      return stream.deregister_source();
    case 4:
      stream.allow({IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR});
      return stream.deregister_target();
    case 5:
      stream.allow({IBV_WC_LOC_PROT_ERR});
      return stream.post_request(Stream::Flaw::local_key);
    default:
      stream.allow({IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR});
      return stream.post_request(
          one_of(random_, {Stream::Flaw::remote_key, Stream::Flaw::remote_bounds}));
  }
}

void Trial::restart(std::size_t host) {
  ++tally_["peer restarts"];
  for (Connection& connection : connections_) {
    for (std::size_t side = 0; side < 2; ++side) {
      if (connection.hosts[side] != host) continue;
      connection.allow({IBV_WC_RETRY_EXC_ERR});
      connection.discard(side, true);
      connection.ends[side].has_forgotten = true;
    }
  }
  count(host);
  applications_[host].reset();
  hosts_[host]->restart();
  start_application(host);
}

void Trial::disturb_network() {
  switch (random_.below(4)) {
    case 0:
      ++tally_["pauses"];
      hosts_[random_.below(2)]->pause(random_.up_to(30ms));
      break;
    case 1:
      if (!old_greetings_.empty()) {
        const auto& [host, frame] = old_greetings_[random_.below(old_greetings_.size())];
        hosts_[host]->inject(frame);
      }
      break;
    case 2:
      world_.pool().set_limit(world_.pool().in_use());
      run_for(random_.up_to(500us));
      world_.pool().set_limit(SIZE_MAX);
      break;
    default:
      // Long enough to end the channels, and not the queue pairs.
      if (!std::exchange(partition_to_come_, false)) break;
      ++tally_["partitions"];
      world_.fabric().set_loss(1);
      run_for(2500ms);
      world_.fabric().set_loss(conditions_.loss);
  }
}

void Trial::act() {
  Connection& connection = *std::next(connections_.begin(), random_.below(connections_.size()));
  Stream& stream = *connection.streams[random_.below(2)];
  for (std::uint32_t count = random_.below(5); count > 0; --count) stream.post_request();
  if (random_.chance(0.8)) stream.post_receives(1 + random_.below(8));

  if (random_.chance(0.03)) disturb_network();
  if (!connection.disturbed && random_.chance(disturbance_)) disturb(connection);
  if (random_.chance(disturbance_ / 8)) restart(random_.below(2));
  if (random_.chance(connection.disturbed ? 0.1 : 0.005)) {
    finish(connection);
    open(connection);
  }
}

void Trial::poll() {
  expect(!has_strayed_, "the engine touched memory that was not lent to it");
  for (const Connection& connection : connections_) {
    for (const auto& stream : connection.streams) stream->poll();
  }
}

void Trial::run_for(Duration length) {
  world_.run_until(
      [this] {
        poll();
        return false;
      },
      length);
}

void Trial::count(std::size_t host) {
  if (sim::Card* card = world_.card_of(hosts_[host]->device()))
    tally_["overtakings"] += card->copy_engine().overtakings;
  for (const auto& slice : hosts_[host]->device().slices()) {
    slice->for_each_counter(
        [this](const char* name, std::uint64_t value) { tally_[name] += value; });
  }
}

void Trial::run() {
  for (std::uint32_t count = 1 + random_.below(4); count > 0; --count) {
    Connection& connection = connections_.emplace_back();
    connection.hosts = {0, random_.chance(0.1) ? 0U : 1U};
    open(connection);
  }
  const auto pace = one_of<Duration>(random_, {2us, 30us, 300us});
  for (int step = 0; step < 120; ++step) {
    act();
    if (random_.chance(0.7)) run_for(random_.up_to(pace));
  }
  for (Connection& connection : connections_) finish(connection);

  connections_.clear();
  world_.run_for(90s);
  old_greetings_.clear();
  expect(world_.pool().in_use() == 0, "packet buffers leaked");
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    for (const auto& slice : hosts_[host]->device().slices()) {
      expect(slice->endpoint().status().empty(), "a channel outlived its use");
    }
    count(host);
  }
}

}  // namespace

void run_trial(std::uint64_t seed, Tally& tally, std::optional<double> lateness) {
  Trial{seed, tally, lateness}.run();
}

void run_trial_behind_cards(std::uint64_t seed, Tally& tally) {
  std::function<void(sim::HostOptions&)> give_key;
  if (seed % 5 == 0) give_key = [](sim::HostOptions& host) { sim::give_key(host); };
  Trial trial{seed, tally, {}, give_key, true};
  std::optional<sim::Shortages> shortages;
  if (seed % 4 == 0) shortages.emplace(trial.world(), sim::Shortages::draw(seed, 40ms));
  trial.run();
}

void run_trial_short_of_memory(std::uint64_t seed, Tally& tally) {
  Trial trial{seed, tally, {}};
  const sim::Shortages shortages{trial.world(), sim::Shortages::draw(seed, 40ms)};
  trial.run();
}

void run_trial_under_key(std::uint64_t seed, Tally& tally, bool is_short_of_memory) {
  sim::NonceWitness witness;
  Random random{~seed};
  Trial trial{seed, tally, {}, [&](sim::HostOptions& host) {
                sim::give_key(host);
                host.device.keys.lifetime.packets = one_of(random, {100U, 1000U, 1U << 28});
                // The witness allocates as it records, and would share the shortage.
                if (!is_short_of_memory) witness.watch(host);
              }};
  std::optional<sim::Shortages> shortages;
  if (is_short_of_memory) shortages.emplace(trial.world(), sim::Shortages::draw(seed, 40ms));
  trial.run();
  expect(witness.repeats == 0, "a nonce was used twice under one key");
  tally["encryptions"] += witness.encryptions;
  tally["packet keys"] += witness.uses.size();
}

}  // namespace spindrift::property
