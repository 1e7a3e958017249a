// What SRD promises, among several hosts on random fabrics: a message that succeeds took effect
// once, with the right bytes, and one that fails at most once.
#include <deque>
#include <map>
#include <utility>

#include "property/draws.hpp"
#include "property/seeds.hpp"
#include "sim/application.hpp"
#include "sim/fuse.hpp"

namespace spindrift::property {
namespace {

using SrdEvents = std::map<std::string, std::uint64_t>;

class SrdTrial : NonMovable {
 public:
  SrdTrial(std::uint64_t seed, SrdEvents& events, bool has_cards = false)
      : events_(events),
        has_cards_(has_cards),
        random_(seed),
        world_(draw_conditions(random_), random_.next()),
        is_eventful_(random_.chance(0.4)) {
    for (std::uint32_t count = 2 + random_.below(3); count > 0; --count) {
      sim::HostOptions options{.cores = 1 + random_.below(2)};
      options.device.link_state.mtu = one_of(random_, {IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096});
      if (random_.chance(0.3)) options.limits.retained = spray::Budget::of_buffers(32, 16);
      draw_port(random_, options);
      draw_control(random_, options.device);
      nodes_.emplace_back(world_.add_host(keyed_by_seed(seed, options)));
      start(nodes_.back());
    }
  }

  sim::World& world() { return world_; }

  void run() {
    for (std::uint32_t id = 0; id < message_count; ++id) {
      post(id);
      if (is_eventful_ && random_.chance(0.03)) disturb();
      if (random_.chance(0.3)) run_until([] { return false; }, random_.up_to(200us));
    }
    for (Node& node : nodes_) node.receive_chance = 1;
    const auto is_open = [](const Message& message) { return message.fate == Fate::open; };
    expect(run_until([&] { return std::ranges::none_of(messages_, is_open); }, 60s),
           "requests never completed");
    run_until([] { return false; }, 20ms);
    for (const Message& message : messages_) {
      expect(message.fate != Fate::succeeded || message.to_life != nodes_[message.to].life ||
                 message.arrivals == (takes_a_receive(message) ? 1 : 0),
             "a message succeeded without its receive");
    }
    for (Node& node : nodes_) count(node.host);
    expect(events_["spray_early"] == 0, "a packet was held for its order");
  }

 private:
  static constexpr std::uint32_t message_count = 60;
  static constexpr std::uint32_t slot_size = 140'000;
  static constexpr std::uint32_t receive_size = 4096;

  enum class Fate : std::uint8_t { open, succeeded, failed, forgotten };

  struct Message {
    std::size_t from = 0;
    std::size_t to = 0;
    std::uint32_t to_life = 0;
    ibv_wr_opcode opcode{};
    Buffer data;
    Buffer local;   // the requester's memory
    Buffer remote;  // the target's
    ibv_wc_status expected = IBV_WC_SUCCESS;
    Fate fate = Fate::open;
    int arrivals = 0;
  };

  struct Node {
    explicit Node(sim::Host& its_host) : host(its_host) {}

    sim::Host& host;
    Buffer receives = Buffer(std::size_t{receive_size} * message_count);
    std::optional<sim::Application> application;
    std::optional<sim::Application::QueuePair> qp;
    std::uint32_t receive_key = 0;
    std::uint32_t receives_posted = 0;
    std::uint32_t life = 0;
    double receive_chance = 1;
  };

  static bool takes_a_receive(const Message& message) {
    return message.opcode == IBV_WR_SEND_WITH_IMM || message.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  static std::uint64_t address_of(const Buffer& bytes) {
    return reinterpret_cast<std::uintptr_t>(bytes.data());
  }

  void start(Node& node) {
    if (!node.application) {
      if (has_cards_) draw_card(random_, node.host);
      node.application.emplace(world_, node.host,
                               sim::MemoryBehaviour{.lateness = one_of(random_, {0.0, 0.7})});
      node.receive_key = node.application->register_memory(node.receives);
    }
    node.qp.emplace(*node.application, sim::QueuePairOptions{abi::srd_type, 64})
        .make_ready({.timeout = 16});
    node.receives_posted = 0;
    node.receive_chance = one_of(random_, {1.0, 1.0, 0.002});
  }

  void post(std::uint32_t id) {
    Message& message = messages_.emplace_back();
    message.from = random_.below(nodes_.size());
    message.to = random_.below(nodes_.size());
    Node& from = nodes_[message.from];
    Node& to = nodes_[message.to];
    message.to_life = to.life;
    message.opcode = one_of(random_, {IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ});
    const bool is_send = message.opcode == IBV_WR_SEND_WITH_IMM;
    const bool is_read = message.opcode == IBV_WR_RDMA_READ;
    const std::uint32_t mtu = transport::mtu_bytes(from.host.device().mtu());
    const std::uint32_t longest =
        is_send ? mtu : one_of(random_, {1U, mtu, 3 * mtu, 3 * mtu, slot_size / (4096 / mtu)});
    message.data =
        random_bytes(random_, random_.chance(0.2) ? longest : random_.below(longest + 1));
    const auto size = static_cast<std::uint32_t>(message.data.size());
    // One byte more, which must stay as it is.
    message.local = message.remote = Buffer(size + 1);
    std::ranges::copy(message.data, (is_read ? message.remote : message.local).begin());

    const std::uint32_t key = from.application->register_memory(message.local);
    const std::uint32_t split = random_.below(size + 1);
    std::array ranges{ibv_sge{address_of(message.local), split, key},
                      ibv_sge{address_of(message.local) + split, size - split, key}};
    const bool overruns = !is_send && size > 1 && random_.chance(0.05);
    if (overruns) message.expected = IBV_WC_REM_ACCESS_ERR;
    ibv_send_wr request{};
    request.wr_id = request.imm_data = id;
    request.sg_list = ranges.data();
    request.num_sge = ranges.size();
    request.opcode = message.opcode;
    request.send_flags =
        IBV_SEND_SIGNALED | (size <= 512 && random_.chance(0.3) ? IBV_SEND_INLINE : 0);
    request.wr.rdma = {address_of(message.remote),
                       to.application->register_memory(address_of(message.remote),
                                                       overruns ? size - 1 : size + 1)};
    expect(from.qp->post_to(to.qp->as_destination(), request) == 0, "a request was refused");
  }

  void disturb() {
    const std::size_t index = random_.below(nodes_.size());
    Node& node = nodes_[index];
    has_been_disturbed_ = true;
    const char* what =
        one_of(random_, {"pause", "partition", "idle", "flush", "destroy", "restart"});
    ++events_[what];
    const std::string_view kind = what;
    if (kind == "pause") return node.host.pause(one_of<Duration>(random_, {5ms, 3s}));
    if (kind == "idle" || kind == "partition") {
      if (kind == "partition") world_.fabric().set_loss(1);
      run_until([] { return false; }, one_of<Duration>(random_, {20ms, 3s, 31s}));
      return world_.fabric().set_loss(0.01);
    }
    if (kind == "flush") node.qp->move_to(IBV_QPS_ERR);
    collect(node);
    for (Message& message : messages_) {
      if (message.from != index || message.fate != Fate::open) continue;
      expect(kind != "flush", "a flush left a request open");
      message.fate = Fate::forgotten;
    }
    ++node.life;
    node.qp.reset();
    if (kind == "restart") {
      node.application.reset();
      count(node.host);
      node.host.restart();
    }
    start(node);
  }

  bool run_until(const std::function<bool()>& done, Duration limit) {
    return world_.run_until(
        [&] {
          for (Node& node : nodes_) {
            collect(node);
            while (node.receives_posted < message_count && random_.chance(node.receive_chance))
              post_receive(node);
          }
          return done();
        },
        limit);
  }

  static void post_receive(Node& node) {
    const std::uint32_t slot = node.receives_posted++;
    ibv_sge into{address_of(node.receives) + std::size_t{slot} * receive_size, receive_size,
                 node.receive_key};
    expect(node.qp->post(ibv_recv_wr{slot, nullptr, &into, 1}) == 0, "a receive was refused");
  }

  void collect(Node& node) {
    while (const auto received = node.qp->poll_receive()) {
      if (received->status != IBV_WC_WR_FLUSH_ERR) on_received(node, *received);
    }
    while (const auto sent = node.qp->poll_send()) on_sent(*sent);
  }

  static bool holds(const Buffer& memory, const Buffer& data) {
    return memory.back() == 0 && std::ranges::equal(std::span{memory}.first(data.size()), data);
  }

  void on_received(const Node& node, const ibv_wc& received) {
    expect(received.status == IBV_WC_SUCCESS, "a receive failed");
    Message& message = messages_.at(received.imm_data);
    expect(&nodes_[message.to] == &node && takes_a_receive(message) &&
               message.expected == IBV_WC_SUCCESS,
           "a message arrived that should not have");
    expect(++message.arrivals == 1, "a message arrived twice");
    expect(received.byte_len == message.data.size(), "a message arrived with another length");
    if (message.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
      expect(holds(message.remote, message.data), "an immediate came before its message");
    } else {
      const auto slot =
          std::span{node.receives}.subspan(received.wr_id * receive_size, received.byte_len);
      expect(std::ranges::equal(slot, message.data), "a SEND arrived with other bytes");
    }
  }

  void on_sent(const ibv_wc& sent) {
    Message& message = messages_.at(sent.wr_id);
    expect(message.fate == Fate::open, "a request completed twice");
    message.fate = sent.status == IBV_WC_SUCCESS ? Fate::succeeded : Fate::failed;
    ++events_["status " + std::to_string(sent.status)];
    if (sent.wr_id < std::exchange(last_completed_, sent.wr_id)) ++events_["out of order"];
    expect(
        sent.status == message.expected || (has_been_disturbed_ && sent.status != IBV_WC_SUCCESS),
        "a request ended with the wrong status");
    const Buffer& landed = message.opcode == IBV_WR_RDMA_READ ? message.local : message.remote;
    if (message.expected != IBV_WC_SUCCESS) {
      expect(landed == Buffer(landed.size()), "a message that overran moved bytes");
    } else if (sent.status == IBV_WC_SUCCESS && message.opcode != IBV_WR_SEND_WITH_IMM) {
      expect(holds(landed, message.data), "a request succeeded before its bytes were in place");
    }
  }

  void count(sim::Host& host) {
    for (const auto& slice : host.device().slices())
      slice->for_each_counter(
          [&](const char* name, std::uint64_t value) { events_[name] += value; });
  }

  SrdEvents& events_;
  bool has_cards_;
  Random random_;
  sim::World world_;
  bool is_eventful_;
  bool has_been_disturbed_ = false;
  std::uint64_t last_completed_ = 0;
  std::deque<Message> messages_;
  std::deque<Node> nodes_;
};

TEST_CASE("SRD keeps its promises when allocations fail", "[property]") {
  SrdEvents events;
  const auto run = [&](std::uint64_t seed) {
    SrdTrial trial{seed, events};
    const sim::Shortages shortages{trial.world(), sim::Shortages::draw(seed, 100ms)};
    trial.run();
  };
  if (for_seeds(300, run)) CHECK(events["allocation_failures"] > 300);
}

TEST_CASE("SRD keeps its promises behind a slow copy engine", "[property][card]") {
  SrdEvents events;
  if (for_seeds(150, [&](std::uint64_t seed) { SrdTrial{seed, events, true}.run(); }))
    CHECK(events["out of order"] > 150);
}

TEST_CASE("SRD delivers each message once, with the right bytes", "[property]") {
  constexpr std::uint64_t usual_count = 1000;
  SrdEvents events;
  if (!for_seeds(usual_count, [&](std::uint64_t seed) { SrdTrial{seed, events}.run(); })) return;

  // A workload that stopped reaching these would pass without showing anything.
  for (const ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_ACCESS_ERR,
                                     IBV_WC_RETRY_EXC_ERR, IBV_WC_REM_INV_RD_REQ_ERR}) {
    INFO(status);
    CHECK(events["status " + std::to_string(status)] >= usual_count / 20);
  }
  for (const char* event : {"out of order", "restart", "idle", "out_of_buffer", "spray_resent",
                            "spray_duplicates", "spray_channel_restarts", "handed_over"}) {
    INFO(event);
    CHECK(events[event] >= usual_count / 20);
  }
}

}  // namespace
}  // namespace spindrift::property
