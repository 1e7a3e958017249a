// Two simulated hosts with one queue pair and one registered buffer each.
#pragma once

#include <algorithm>
#include <vector>

#include "sim/application.hpp"
#include "support/catch.hpp"

namespace spindrift::sim {

struct Side : NonMovable {
  Side(World& world, const HostOptions& options, std::size_t size, ibv_qp_type type = IBV_QPT_RC)
      : Side(world, world.add_host(options), 0, size, type) {}
  Side(World& world, Host& its_host, std::size_t device, std::size_t size,
       ibv_qp_type type = IBV_QPT_RC)
      : host(its_host),
        application(world, host.device(device)),
        bytes(size),
        key(application.register_memory(bytes)),
        qp(application, {type}) {
    if (type == abi::srd_type) qp.make_ready();
  }

  std::uint64_t address(std::size_t offset = 0) const {
    return reinterpret_cast<std::uintptr_t>(bytes.data()) + offset;
  }
  const transport::Counters& rc() const { return host.slice().transport_counters(); }
  const spray::Counters& spray() const { return host.slice().endpoint().counters(); }
  spray::ChannelStatus channel() const { return host.slice().endpoint().status().at(0); }
  /// Over all cores.
  std::uint64_t total(std::string_view counter) const {
    std::uint64_t sum = 0;
    for (const auto& slice : host.device().slices()) {
      slice->for_each_counter(
          [&](const char* name, std::uint64_t value) { sum += name == counter ? value : 0; });
    }
    return sum;
  }
  bool is_blank() const { return std::ranges::count(bytes, 0) == std::ssize(bytes); }

  void fill(Random& random) {
    std::ranges::generate(bytes, [&] { return static_cast<std::uint8_t>(random.next() | 1); });
  }

  /// A signalled request between the same offset of both buffers. An atomic adds one.
  void post(ibv_wr_opcode opcode, const Side& peer, std::uint32_t length, std::size_t offset = 0) {
    post(qp, opcode, peer, length, offset);
  }
  void post(Application::QueuePair& on, ibv_wr_opcode opcode, const Side& peer,
            std::uint32_t length, std::size_t offset = 0) const {
    ibv_sge range{address(offset), length, key};
    ibv_send_wr request{};
    request.sg_list = &range;
    request.num_sge = 1;
    request.opcode = opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      request.wr.atomic = {peer.address(offset), 1, 0, peer.key};
    } else {
      request.wr.rdma = {peer.address(offset), peer.key};
    }
    REQUIRE((on.is_addressed() ? on.post_to(peer.qp.as_destination(), request)
                               : on.post(request)) == 0);
  }
  void post_receive(std::uint32_t length) {
    ibv_sge range{address(), length, key};
    REQUIRE(qp.post(ibv_recv_wr{0, nullptr, &range, 1}) == 0);
  }

  Host& host;
  Application application;
  std::vector<std::uint8_t> bytes;
  std::uint32_t key;
  Application::QueuePair qp;
};

struct PairOptions {
  fabric::Conditions fabric{.delay = 10us};
  bool spray = true;
  ConnectionOptions connection{};
  std::size_t size = 64 << 10;
  std::uint64_t seed = 1;
  std::uint16_t frame_limit = 4200;
  std::size_t cores = 1;
  congestion::Algorithm algorithm = congestion::default_for_channels();
  spray::PathSettings paths{};
  bool takes_runs = false;

  HostOptions device() const {
    HostOptions host{.cores = cores, .takes_runs = takes_runs};
    host.device.spray = spray;
    host.device.channel_controller = algorithm;
    host.device.paths = paths;
    host.device.link_state.frame_limit = frame_limit;
    host.device.link_state.rate = fabric.rate.value_or(host.device.link_state.rate);
    return host;
  }
};

inline ibv_wc_status await(World& world, Application::QueuePair& qp, Duration limit = 60s) {
  std::optional<ibv_wc> completion;
  REQUIRE(world.run_until([&] { return (completion = qp.poll_send()).has_value(); }, limit));
  return completion.value().status;
}

/// `a` starts with random bytes and `b` with zeros. Any channel has had time to open.
struct Pair {
  explicit Pair(const PairOptions& options = {})
      : world(options.fabric, options.seed),
        a(world, options.device(), options.size),
        b(world, options.device(), options.size) {
    a.fill(world.random());
    connect(a.qp, b.qp, options.connection);
    world.run_for(20ms);
  }

  ibv_wc_status await(Application::QueuePair& qp, Duration limit = 60s) {
    return sim::await(world, qp, limit);
  }
  ibv_wc_status await() { return await(a.qp); }

  /// Keeps `a`'s queue full until this many messages of its whole buffer have succeeded.
  Duration stream(ibv_wr_opcode opcode, int messages) {
    const Instant start = world.now();
    for (int posted = 0, done = 0; done < messages; ++done) {
      for (; posted < messages && posted - done < 64; ++posted) {
        a.post(opcode, b, static_cast<std::uint32_t>(a.bytes.size()));
      }
      REQUIRE(await() == IBV_WC_SUCCESS);
    }
    return world.now() - start;
  }

  World world;
  Side a;
  Side b;
};

}  // namespace spindrift::sim
