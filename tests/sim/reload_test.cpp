// Tenants come, change and go, and keys are replaced, while an engine carries traffic.
#include <list>

#include "sim/keyed_pair.hpp"

namespace spindrift::sim {
namespace {

constexpr std::uint32_t stream_size = 32 << 10;
constexpr BitRate estate_rate = BitRate::gigabits(10);

/// It keeps a queue pair full of WRITEs, and checks the bytes of each.
class CheckedWriter : NonMovable {
 public:
  CheckedWriter(World& world, Host& from, std::size_t device, Host& to, std::size_t its_device)
      : world_(world),
        sender_(world, from, device, slots * stream_size),
        receiver_(world, to, its_device, slots * stream_size) {
    connect(sender_.qp, receiver_.qp);
    sender_.fill(world.random());
    for (std::size_t slot = 0; slot < slots; ++slot) post(slot);
  }

  void refill() {
    while (const auto done = sender_.qp.poll_send()) {
      REQUIRE(done->status == IBV_WC_SUCCESS);
      const std::size_t slot = completed++ % slots;
      REQUIRE(std::memcmp(&sender_.bytes[slot * stream_size], &receiver_.bytes[slot * stream_size],
                          stream_size) == 0);
      post(slot);
    }
  }

  std::size_t completed = 0;

 private:
  static constexpr std::size_t slots = 16;

  void post(std::size_t slot) {
    std::memset(&sender_.bytes[slot * stream_size], static_cast<int>(world_.random().next() & 0xff),
                stream_size);
    sender_.post(IBV_WR_RDMA_WRITE, receiver_, stream_size, slot * stream_size);
  }

  World& world_;
  Side sender_;
  Side receiver_;
};

/// A host that starts with no tenant, and its peer.
class Estate : NonMovable {
 public:
  struct Lodger {
    explicit Lodger(const wire::IpAddress& its_address)
        : address(its_address), network(address, [](const auto& /*any*/) { return true; }) {}

    wire::IpAddress address;
    net::EmulatedResolver network;
    engine::Device* device = nullptr;
    std::list<CheckedWriter> writers;
  };

  explicit Estate(PairOptions options, bool has_key = false)
      : world(with_rate(options).fabric, options.seed),
        host(world.add_host(options_for(options, has_key))),
        far(world.add_host(options_for(options, has_key))) {}

  Lodger& add(std::uint32_t number, double weight = 1) {
    Lodger& lodger = lodgers.emplace_back(wire::IpAddress::v4(0xc6336400 + number));
    engine::DeviceConfig config = host.device().config();
    const net::LinkState link = net::LinkState::emulated(lodger.address);
    config.link_state.mac = link.mac;
    config.link_state.addresses = link.addresses;
    config.weight = weight;
    config.tenancy = {{lodger.address}};
    world.fabric().add_address(static_cast<fabric::HostId>(host.index()), lodger.address);
    lodger.device = &host.engine().add_tenant(config, lodger.network, host.device());
    return lodger;
  }

  CheckedWriter& write_from(Lodger& lodger) {
    return lodger.writers.emplace_back(world, host, index_of(lodger), far, 0);
  }
  void write_to(Lodger& lodger) {
    lodger.writers.emplace_back(world, far, 0, host, index_of(lodger));
  }

  void remove(Lodger& lodger) {
    lodger.writers.clear();
    host.engine().remove_tenant(*lodger.device);
    lodgers.remove_if([&](const Lodger& each) { return &each == &lodger; });
  }

  void run(
      Duration span, const std::function<bool()>& is_done = [] { return false; }) {
    world.run_until(
        [&] {
          for (CheckedWriter& writer : bystanders) writer.refill();
          for (Lodger& lodger : lodgers) {
            for (CheckedWriter& writer : lodger.writers) writer.refill();
          }
          return is_done();
        },
        span);
  }

  void require_progress(const CheckedWriter& writer) {
    const std::size_t goal = writer.completed + 2;
    run(200ms, [&] { return writer.completed >= goal; });
    REQUIRE(writer.completed >= goal);
  }

  /// Returns the writer's part of the link, once things have settled.
  double share_of(const CheckedWriter& writer) {
    constexpr Duration span = 20ms;
    run(5ms);
    const std::size_t before = writer.completed;
    run(span);
    return static_cast<double>((writer.completed - before) * stream_size) /
           estate_rate.bytes_in(span);
  }

  std::size_t index_of(const Lodger& lodger) {
    const auto& all = host.engine().devices();
    return std::ranges::find(all, lodger.device, &std::unique_ptr<engine::Device>::get) -
           all.begin();
  }

  World world;
  Host& host;
  Host& far;
  std::list<Lodger> lodgers;
  std::list<CheckedWriter> bystanders;

 private:
  static PairOptions& with_rate(PairOptions& options) {
    options.fabric.rate = options.fabric.rate.value_or(estate_rate);
    return options;
  }

  static HostOptions options_for(const PairOptions& options, bool has_key) {
    HostOptions made = options.device();
    made.device.link_state.rate = estate_rate;
    if (has_key) give_key(made);
    return made;
  }
};

/// The windows limit the traffic here. A simulated link that is full would serve only the first
/// core of a host without tenants.
fabric::Conditions roomy_fabric(double loss) {
  return {.rate = BitRate::gigabits(100), .delay = 50us, .loss = loss};
}

bool is_about(double share, double wanted) { return std::abs(share / wanted - 1) <= 0.12; }

void change_at_random(Estate& estate, Random& random) {
  const auto number = static_cast<std::uint32_t>(1 + random.next() % 4);
  const auto lodger = std::ranges::find(estate.lodgers, wire::IpAddress::v4(0xc6336400 + number),
                                        &Estate::Lodger::address);
  if (lodger == estate.lodgers.end()) {
    Estate::Lodger& added = estate.add(number);
    estate.write_to(added);
    estate.write_from(added);
  } else if (random.chance(0.5)) {
    estate.remove(*lodger);
  } else {
    lodger->device->set_weight(static_cast<double>(1 + random.next() % 8));
    lodger->device->set_tenancy(
        {.addresses = {lodger->address},
         .rate_limit = random.chance(0.5) ? std::optional{BitRate::gigabits(1)} : std::nullopt,
         .max_qps = 1,
         .buffers = random.chance(0.5) ? 16U : 1024U});
  }
}

TEST_CASE("tenants come, change and go under traffic, and leave nothing behind", "[reload]") {
  const std::uint64_t seed = GENERATE(range(1, 13));
  CAPTURE(seed);
  Random random{seed};
  const bool has_key = seed % 3 == 0;
  Estate estate{{.fabric = roomy_fabric(seed % 2 == 0 ? 0.01 : 0),
                 .spray = has_key || seed % 4 != 1,
                 .seed = seed,
                 .cores = 1 + random.next() % 3,
                 .takes_runs = random.chance(0.5)},
                has_key};
  estate.bystanders.emplace_back(estate.world, estate.host, 0, estate.far, 0);
  estate.bystanders.emplace_back(estate.world, estate.far, 0, estate.host, 0);
  for (int step = 0; step < 24; ++step) {
    change_at_random(estate, random);
    estate.run(Duration{random.next() % 400'000});
    std::set<std::uint64_t> guids;
    for (const auto& device : estate.host.engine().devices()) guids.insert(device->guid());
    REQUIRE(guids.size() == 1 + estate.lodgers.size());
  }
  for (const Estate::Lodger& lodger : estate.lodgers) {
    for (const CheckedWriter& writer : lodger.writers) estate.require_progress(writer);
  }
  while (!estate.lodgers.empty()) estate.remove(estate.lodgers.front());
  for (const CheckedWriter& writer : estate.bystanders) estate.require_progress(writer);

  estate.bystanders.clear();
  estate.world.run_for(100s);
  for (const auto& core : estate.host.engine().cores()) CHECK(core->devices.size() == 1);
  CHECK(estate.world.pool().in_use() == 0);
}

TEST_CASE("a busy tenant's new weight and rate limit take effect at once", "[reload]") {
  const auto [cores, algorithm] =
      GENERATE(table<std::size_t, const char*>({{1, "nscc"}, {2, "nscc"}, {1, "ufab"}}));
  CAPTURE(cores, algorithm);
  Estate estate{{.fabric = {.delay = 5us},
                 .cores = cores,
                 .algorithm = congestion::find_algorithm(algorithm).value()}};
  Estate::Lodger& blue = estate.add(1);
  const CheckedWriter& writer = estate.write_from(blue);
  Estate::Lodger& green = estate.add(2, 3);
  estate.write_from(green);
  CHECK(is_about(estate.share_of(writer), 0.25));
  blue.device->set_weight(9);
  CHECK(is_about(estate.share_of(writer), 0.75));
  blue.device->set_tenancy({{blue.address}, BitRate::gigabits(1)});
  CHECK(is_about(estate.share_of(writer), 0.1));
  blue.device->set_tenancy({{blue.address}});
  estate.remove(green);
  CHECK(is_about(estate.share_of(writer), 1));
}

TEST_CASE("a quota that is lowered under its use only refuses more", "[reload]") {
  Estate estate{{}};
  Estate::Lodger& blue = estate.add(1);
  const CheckedWriter& writer = estate.write_from(blue);
  Application second{estate.world, *blue.device};
  std::list<Application::QueuePair> more;
  while (more.size() < 3) more.emplace_back(second);
  blue.device->set_tenancy({.addresses = {blue.address}, .max_qps = 2});
  for (; !more.empty(); more.pop_back()) CHECK_THROWS(more.emplace_back(second));
  CHECK(blue.device->quotas().qps.refusals() == 3);
  more.emplace_back(second);
  estate.require_progress(writer);
}

TEST_CASE("a removed key is refused at once, also by a handshake under way", "[reload]") {
  KeyedPair pair;
  const auto follow = [](Side& side, const std::string& text) {
    const auto read = [text] { return crypto::parse_keys(text); };
    side.host.device().keys().follow(read, read());
  };
  REQUIRE(pair.transfer(IBV_WR_RDMA_WRITE, 100) == IBV_WC_SUCCESS);
  std::ranges::fill(pair.b->bytes, 0);
  // The renewal under key 2 gets no further than its offer.
  follow(*pair.b, key_line(1) + key_line(2));
  pair.passes = [&](const Recorded& frame) {
    return frame.envelope.source == pair.a.host.address();
  };
  const std::size_t before = exchange_of(*pair.b).under_way();
  follow(pair.a, key_line(2) + key_line(1));
  pair.world.run_for(1ms);
  REQUIRE(exchange_of(*pair.b).under_way() == before + 1);

  follow(*pair.b, key_line(3));
  CHECK(exchange_of(*pair.b).under_way() == 1);  // This is its own offer, under key 3.
  pair.passes = [](const Recorded& /*any*/) { return true; };
  CHECK(pair.transfer(IBV_WR_RDMA_WRITE, 100) == IBV_WC_RETRY_EXC_ERR);
  CHECK(pair.b->is_blank());
  CHECK(exchange_of(*pair.b).key_ids().size() == 1);  // It no longer reads its first file.
}

TEST_CASE("a rotation in quick steps loses nothing", "[reload]") {
  const std::uint64_t seed = GENERATE(range(1, 9));
  CAPTURE(seed);
  Random random{seed};
  Estate estate{{.fabric = roomy_fabric(0.01), .seed = seed, .cores = 1 + seed % 2}, true};
  estate.bystanders.emplace_back(estate.world, estate.host, 0, estate.far, 0);
  estate.bystanders.emplace_back(estate.world, estate.far, 0, estate.host, 0);
  for (const std::string& text :
       {key_line(1) + key_line(2), key_line(2) + key_line(1), key_line(2)}) {
    const auto read = [text] { return crypto::parse_keys(text); };
    for (Host* host : {&estate.host, &estate.far}) {
      estate.run(Duration{random.chance(0.3) ? 0 : random.next() % 500'000});
      host->device().keys().follow(read, read());
    }
  }
  for (int round = 0; round < 16; ++round) {
    for (const CheckedWriter& writer : estate.bystanders) estate.require_progress(writer);
  }
  const handshake::Exchange& exchange = estate.host.device().keys().exchange();
  CHECK(exchange.peers().at(0).key == exchange.key_ids().at(0));
}

}  // namespace
}  // namespace spindrift::sim
