// Tenants on one port: their shares, their limits, and the walls between them.
#include <fcntl.h>

#include <deque>

#include "sim/pair.hpp"

namespace spindrift::sim {
namespace {

constexpr std::uint32_t message_size = 64 << 10;
constexpr BitRate link_rate = BitRate::gigabits(10);

struct Lease {
  double weight = 1;
  std::size_t qps = 1;
  engine::Tenancy tenancy{};
};

/// Tenants of one host, each of which keeps its queue pairs full of WRITEs to another host.
class Tenement : NonMovable {
 public:
  explicit Tenement(const std::vector<Lease>& leases, const PairOptions& options = {})
      : world({.rate = link_rate, .delay = 5us}, 1),
        far(world, device_of(options), message_size),
        host(world.add_host(with_tenants(device_of(options), leases))) {
    for (const Lease& lease : leases) {
      Tenant& tenant = tenants.emplace_back(world, host, tenants.size() + 1);
      while (tenant.senders.size() < lease.qps) {
        Application::QueuePair& sender = tenant.senders.emplace_back(
            tenant.side.application,
            QueuePairOptions{.depth = 16, .completions = &tenant.completions});
        connect(sender, receivers_.emplace_back(far.application, QueuePairOptions{.depth = 1}));
        tenant.by_number[sender.number()] = &sender;
      }
    }
    world.run_for(20ms);
    for (Tenant& tenant : tenants) {
      for (Application::QueuePair& sender : tenant.senders) {
        for (int count = 0; count < 16; ++count)
          tenant.side.post(sender, IBV_WR_RDMA_WRITE, far, message_size);
      }
    }
    shares_over(10ms);
  }

  /// Of the link, for each tenant.
  std::vector<double> shares_over(Duration span) {
    const auto sent = [&](std::size_t tenant) {
      double bytes = 0;
      for (const auto& slice : host.device(tenant + 1).slices())
        bytes += static_cast<double>(slice->port_counters().tx_bytes);
      return bytes / link_rate.bytes_in(span);
    };
    std::vector<double> shares(tenants.size());
    for (std::size_t at = 0; at < shares.size(); ++at) shares[at] = -sent(at);
    world.run_until([this] { return refill(); }, span);
    for (std::size_t at = 0; at < shares.size(); ++at) shares[at] += sent(at);
    return shares;
  }

  struct Tenant {
    Tenant(World& world, Host& host, std::size_t device)
        : side(world, host, device, message_size), completions(side.application, 2048) {}

    Side side;
    Completions completions;
    std::deque<Application::QueuePair> senders;
    std::map<std::uint32_t, Application::QueuePair*> by_number;
    bool is_busy = true;
  };

  World world;
  Side far;
  Host& host;
  std::deque<Tenant> tenants;

 private:
  static HostOptions device_of(PairOptions options) {
    options.fabric.rate = link_rate;
    return options.device();
  }

  static HostOptions with_tenants(HostOptions options, const std::vector<Lease>& leases) {
    for (const Lease& lease : leases) {
      engine::DeviceConfig& tenant = options.tenants.emplace_back(options.device);
      tenant.weight = lease.weight;
      tenant.tenancy.emplace(lease.tenancy).addresses = {
          wire::IpAddress::v4(0xc6336400 + static_cast<std::uint32_t>(options.tenants.size()))};
    }
    return options;
  }

  bool refill() {
    for (Tenant& tenant : tenants) {
      while (const auto done = tenant.completions.poll()) {
        REQUIRE(done->status == IBV_WC_SUCCESS);
        if (tenant.is_busy)
          tenant.side.post(*tenant.by_number[done->qp_num], IBV_WR_RDMA_WRITE, far, message_size);
      }
    }
    return false;
  }

  std::deque<Application::QueuePair> receivers_;
};

bool is_near(double value, double wanted) { return std::abs(value / wanted - 1) <= 0.1; }

TEST_CASE("tenants get their weights' shares, whatever their queue pairs", "[tenants]") {
  const auto [spray, cores, algorithm] =
      GENERATE(table<bool, std::size_t, const char*>({{true, 1, "nscc"},
                                                      {true, 2, "nscc"},
                                                      {true, 1, "ufab"},
                                                      {false, 1, "nscc"},
                                                      {false, 2, "nscc"}}));
  Tenement building{
      {{1, 100}, {3, 1}},
      {.spray = spray, .cores = cores, .algorithm = congestion::find_algorithm(algorithm).value()}};
  const std::vector<double> shares = building.shares_over(40ms);
  CAPTURE(spray, cores, algorithm, shares);
  CHECK(is_near(shares[0], 0.25));
  CHECK(is_near(shares[1], 0.75));

  building.tenants[1].is_busy = false;
  building.shares_over(5ms);
  CHECK(building.shares_over(10ms)[0] > 0.9);
}

TEST_CASE("a tenant keeps to its rate limit, and the others share the rest", "[tenants]") {
  const std::size_t cores = GENERATE(1, 2);
  Tenement building{{{100, 4, {.rate_limit = BitRate::gigabits(1)}}, {1, 4}, {2, 4}},
                    {.cores = cores}};
  const std::vector<double> shares = building.shares_over(40ms);
  CAPTURE(cores, shares);
  CHECK(std::abs(shares[0] - 0.1) < 0.002);
  CHECK(is_near(shares[1], 0.3));
  CHECK(is_near(shares[2], 0.6));
}

TEST_CASE("a queue pair does not time out while it waits for its tenant's share", "[tenants]") {
  Tenement building{{{1, 0, {.rate_limit = BitRate{1e5}}}}, {.spray = false}};
  Side& side = building.tenants[0].side;
  connect(side.qp, building.far.qp, {.timeout = 8, .retries = 1});
  for (int count = 0; count < 3; ++count) {
    side.post(IBV_WR_RDMA_WRITE, building.far, 4096);
    CHECK(await(building.world, side.qp) == IBV_WC_SUCCESS);
  }
  CHECK(side.rc().local_ack_timeout_err == 0);
}

TEST_CASE("tenants are not held to a rate that is only assumed", "[tenants]") {
  Tenement building{{{1, 1}}, {.algorithm = congestion::find_algorithm("none").value()}};
  net::LinkState link = building.host.device().link_state();
  link.rate = BitRate::gigabits(1);
  link.is_rate_assumed = GENERATE(false, true);
  building.host.device().update(link);
  building.shares_over(10ms);
  CHECK(is_near(building.shares_over(10ms)[0], link.is_rate_assumed ? 1 : 0.1));
}

TEST_CASE("a tenant has short cuts only to its own port and VLAN", "[tenants]") {
  Tenement building{{{1, 0}, {1, 0}}};
  engine::Device& own = building.host.device(1);
  engine::Device& other = building.host.device(2);
  const auto reaches = [&](engine::Device& device, const char* text, wire::Vlan vlan) {
    const wire::IpAddress address = wire::IpAddress::parse(text).value();
    net::LinkState link = device.link_state();
    link.addresses = {{{address, vlan}, "lo"}};
    device.update(link);
    return own.has_short_cut_to(device, {own.addresses().front(), address});
  };
  CHECK(reaches(other, "198.51.100.9", wire::Vlan::none));
  CHECK(reaches(other, "fe80::9", wire::Vlan::none));
  CHECK(reaches(building.host.device(), "198.51.100.9", wire::Vlan::none));
  CHECK(!reaches(other, "198.51.100.9", wire::Vlan{20}));
  CHECK(!reaches(building.host.device(), "198.51.100.9", wire::Vlan{20}));
  CHECK(!reaches(building.far.host.device(), "198.51.100.9", wire::Vlan::none));
}

TEST_CASE("a tenant's multicast groups and named XRC domains count as sockets", "[tenants]") {
  Tenement building{{{1, 0, {.max_sockets = 2}}}};
  engine::Device& device = building.host.device(1);
  const auto open_domain = [&](const char* path) {
    os::Descriptor file{::open(path, O_PATH | O_CLOEXEC)};
    return device.xrcds().open({.may_create = 1},
                               engine::XrcdFile{os::id_of(file), std::move(file)});
  };
  const Side& side = building.tenants[0].side;
  const wire::Qpn member{side.qp.number()};
  const auto group = [](std::uint32_t number) { return wire::IpAddress::v4(0xef000000 + number); };
  auto xrcd = open_domain("/");
  device.set_membership(group(1), member, true);
  CHECK_THROWS(device.set_membership(group(2), member, true));
  CHECK_THROWS(open_domain("/dev/null"));
  xrcd.reset();
  device.set_membership(group(1), member, false);
  CHECK(device.quotas().sockets.used() == 0);
}

TEST_CASE("a tenant's silent peers take no buffers from another", "[tenants]") {
  Tenement building{{{1, 0}, {1, 1}}, {.algorithm = congestion::find_algorithm("none").value()}};
  Side& hog = building.tenants[0].side;
  std::deque<Side> silent;
  std::deque<Application::QueuePair> senders;
  while (silent.size() < 4) {
    Side& peer = silent.emplace_back(building.world, HostOptions{}, message_size);
    connect(senders.emplace_back(hog.application), peer.qp);
    building.shares_over(1ms);
    peer.host.pause(1h);
  }
  for (std::size_t at = 0; at < 512; ++at)
    hog.post(senders[at % 4], IBV_WR_RDMA_WRITE, silent[at % 4], message_size);
  building.shares_over(40ms);
  CHECK(building.shares_over(10ms)[1] > 0.9);
}

TEST_CASE("a tenant at its quota gets ENOMEM, and the other notices nothing", "[tenants]") {
  Tenement building{{{1, 1, {.max_qps = 3, .max_regions = 2, .max_ring_bytes = 1 << 20}}, {1, 1}}};
  const auto error_of = [](auto&& action) {
    try {
      action();
      return 0;
    } catch (const std::system_error& error) {
      return error.code().value();
    }
  };
  const engine::Quotas& quotas = building.host.device(1).quotas();
  const std::uint64_t ring_bytes = quotas.ring_bytes.used();
  for (std::size_t device : {1, 2}) {
    const int expected = device == 1 ? ENOMEM : 0;
    // The quotas are of all its applications together.
    Application second{building.world, building.host.device(device)};
    const Application::QueuePair last{second, {.depth = 1}};
    const std::uint32_t key = second.register_memory(0, 1);
    CHECK(error_of([&] { const Application::QueuePair more{second, {.depth = 1}}; }) == expected);
    CHECK(error_of([&] { second.register_memory(0, 1); }) == expected);
    CHECK(error_of([&] { second.create_window(IBV_MW_TYPE_1); }) == expected);
    CHECK(error_of([&] { const Completions large{second, 1 << 14}; }) == expected);
    second.deregister(key);
    CHECK(error_of([&] { second.register_memory(0, 1); }) == 0);
  }
  CHECK(quotas.qps.used() == 2);
  CHECK(quotas.regions.used() == 1);
  CHECK(quotas.ring_bytes.used() == ring_bytes);
  CHECK(is_near(building.shares_over(10ms)[1], 0.5));
}

TEST_CASE("a tenant cannot use another's keys or queue pairs", "[tenants]") {
  Tenement building{{{1, 0}, {1, 0}}};
  World& world = building.world;
  Side victim{world, building.host, 1, message_size, abi::srd_type};
  Side thief{world, building.host, 2, message_size, abi::srd_type};
  victim.fill(world.random());
  const auto read = [&](const abi::SendEntry::Datagram& through, std::uint32_t own_key) {
    ibv_sge into{thief.address(), 100, own_key};
    ibv_send_wr request{};
    request.sg_list = &into;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_READ;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {victim.address(), victim.key};
    REQUIRE(thief.qp.post_to(through, request) == 0);
    return await(world, thief.qp);
  };
  abi::SendEntry::Datagram own = thief.qp.as_destination();
  CHECK(read(own, victim.key) == IBV_WC_LOC_PROT_ERR);
  CHECK(read(own, thief.key) == IBV_WC_REM_ACCESS_ERR);
  own.qp = victim.qp.number();
  CHECK(read(own, thief.key) == IBV_WC_REM_INV_RD_REQ_ERR);
  abi::SendEntry::Datagram proper = victim.qp.as_destination();
  for (proper.route.gid_index = 4; proper.route.gid_index != 0; ++proper.route.gid_index)
    REQUIRE(read(proper, thief.key) ==
            IBV_WC_LOC_QP_OP_ERR);  // there is no other address to send from
  CHECK(thief.is_blank());

  // They are still neighbours on a network, where one who is told everything gets in.
  CHECK(read(proper, thief.key) == IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace spindrift::sim
