// What UC and XRC promise, on random fabrics.
#include <algorithm>
#include <deque>
#include <utility>

#include "property/draws.hpp"
#include "property/seeds.hpp"
#include "sim/application.hpp"
#include "sim/fuse.hpp"

namespace spindrift::property {
namespace {

using sim::Application;

constexpr std::uint32_t slot_size = 2000;
constexpr std::uint32_t messages = 100;

sim::Host& with_card(sim::World& world, sim::Host& host) {
  draw_card(world.random(), host);
  return host;
}

/// An application with a registered slot for each message.
struct Slotted : NonMovable {
  Slotted(sim::World& world, sim::Host& host, bool has_card)
      : application(world, has_card ? with_card(world, host) : host,
                    {.lateness = one_of(world.random(), {0.0, 0.7})}),
        bytes(std::size_t{slot_size} * messages),
        key(application.register_memory(bytes)) {}

  std::span<std::uint8_t> slot(std::uint64_t index, std::uint32_t size = slot_size) {
    return std::span{bytes}.subspan(index * slot_size, size);
  }
  ibv_sge range(std::uint64_t index, std::uint32_t size = slot_size) {
    return {reinterpret_cast<std::uintptr_t>(slot(index).data()), size, key};
  }
  void post_receive(auto& queue, std::uint64_t index) {
    ibv_sge into = range(index);
    expect(queue.post(ibv_recv_wr{index, nullptr, &into, 1}) == 0, "a receive was refused");
  }

  Application application;
  Buffer bytes;
  std::uint32_t key;
};

/// Signalled, with its index as id and as immediate.
ibv_send_wr request_for(std::uint32_t index, ibv_wr_opcode opcode, ibv_sge& range) {
  ibv_send_wr request{};
  request.wr_id = request.imm_data = index;
  request.sg_list = &range;
  request.num_sge = 1;
  request.opcode = opcode;
  request.send_flags = IBV_SEND_SIGNALED;
  return request;
}

/// Returns how many messages arrived.
std::uint32_t run_uc(std::uint64_t seed, bool is_short_of_memory = false, bool has_cards = false) {
  Random random{seed};
  const fabric::Conditions conditions = draw_conditions(random);
  sim::World world{conditions, random.next()};
  std::optional<sim::Shortages> shortages;
  if (is_short_of_memory) shortages.emplace(world, sim::Shortages::draw(seed, 1ms));
  Slotted sender{world, world.add_host(keyed_by_seed(seed)), has_cards};
  Slotted receiver{world, world.add_host(keyed_by_seed(seed)), has_cards};
  std::ranges::copy(random_bytes(random, sender.bytes.size()), sender.bytes.begin());
  Application::QueuePair from{sender.application, {IBV_QPT_UC}};
  Application::QueuePair to{receiver.application, {IBV_QPT_UC}};
  sim::connect(from, to, {.mtu = IBV_MTU_256, .psn = ~random.below(200)});

  std::vector<std::uint32_t> sizes;
  for (std::uint32_t index = 0; index < messages; ++index) {
    receiver.post_receive(to, index);
    ibv_sge range = sender.range(index, sizes.emplace_back(random.below(slot_size)));
    expect(from.post(request_for(index, IBV_WR_SEND_WITH_IMM, range)) == 0, "a send was refused");
    world.run_for(random.up_to(20us));
  }
  world.run_for(100ms);

  for (std::uint32_t index = 0; index < messages; ++index) {
    const auto sent = from.poll_send();
    expect(sent && sent->status == IBV_WC_SUCCESS && sent->wr_id == index,
           "a send did not succeed");
  }
  std::uint32_t arrived = 0;
  for (std::uint32_t latest = 0; const auto received = to.poll_receive(); ++arrived) {
    const std::uint32_t index = received->imm_data;
    expect(received->status == IBV_WC_SUCCESS && received->wr_id == arrived, "a receive failed");
    expect(index >= std::exchange(latest, index), "messages arrived out of order");
    expect(std::ranges::equal(receiver.slot(arrived, received->byte_len),
                              sender.slot(index, sizes.at(index))),
           "a message arrived, but not whole");
  }
  const bool is_faultless = conditions.loss + conditions.corruption + conditions.duplication == 0 &&
                            conditions.failures.empty() &&
                            (!shortages || shortages->failures() == 0);
  expect(!is_faultless || arrived == messages, "a faultless fabric lost a message");
  return arrived;
}

TEST_CASE("UC delivers a message whole and in order, or not at all", "[property]") {
  std::uint32_t short_trials = 0;
  if (for_seeds(300,
                [&](std::uint64_t seed) { short_trials += run_uc(seed) < messages ? 1 : 0; })) {
    CHECK(short_trials > 100);
  }
}

/// One sender and one XRC receiver, in front of several applications whose copies finish at
/// different times.
class XrcTrial : NonMovable {
 public:
  explicit XrcTrial(std::uint64_t seed, bool has_cards = false)
      : random_(seed),
        world_(draw_conditions(random_), random_.next()),
        sender_(world_, world_.add_host({.device = {.name = "a", .spray = random_.chance(0.7)}}),
                has_cards),
        from_(sender_.application, {IBV_QPT_XRC_SEND}) {
    sim::Host& far = world_.add_host({.cores = 1 + random_.below(2)});
    for (int count = 0; count < 3; ++count) {
      queues_.emplace_back(receivers_.emplace_back(world_, far, has_cards).application, messages);
    }
    to_.emplace(receivers_.front().application, sim::QueuePairOptions{IBV_QPT_XRC_RECV});
    sim::connect(from_, *to_, {.mtu = IBV_MTU_256, .timeout = 16});
  }

  sim::World& world() { return world_; }

  void run() {
    for (std::uint32_t index = 0; index < messages; ++index) post(index);
    std::uint32_t completed = 0;
    const auto all_complete = [&] {
      while (const auto sent = from_.poll_send()) check(completed++, *sent);
      return completed == messages;
    };
    expect(world_.run_until(all_complete, 60s), "requests never completed");
  }

 private:
  struct Message {
    std::size_t receiver;
    ibv_wr_opcode opcode;
    Buffer data;
  };

  void post(std::uint32_t index) {
    const Message& message = messages_.emplace_back(
        Message{random_.below(receivers_.size()),
                one_of(random_, {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}),
                random_bytes(random_, random_.below(slot_size))});
    Slotted& receiver = receivers_[message.receiver];
    Slotted& origin = message.opcode == IBV_WR_RDMA_READ ? receiver : sender_;
    std::ranges::copy(message.data, origin.slot(index).begin());
    if (message.opcode == IBV_WR_SEND) receiver.post_receive(queues_[message.receiver], index);
    ibv_sge range = sender_.range(index, static_cast<std::uint32_t>(message.data.size()));
    ibv_send_wr request = request_for(index, message.opcode, range);
    request.wr.rdma = {receiver.range(index).addr, receiver.key};
    request.qp_type.xrc.remote_srqn = queues_[message.receiver].number();
    expect(from_.post(request) == 0, "a request was refused");
  }

  void check(std::uint32_t index, const ibv_wc& sent) {
    const Message& message = messages_[index];
    expect(sent.status == IBV_WC_SUCCESS && sent.wr_id == index,
           "a request did not succeed in turn");
    for (Slotted* side : {&sender_, &receivers_[message.receiver]}) {
      expect(std::ranges::equal(side->slot(index).first(message.data.size()), message.data),
             "a request completed before its bytes were in place");
    }
    if (message.opcode != IBV_WR_SEND) return;
    // An acknowledgement may overtake a completion that is crossing the bus.
    if (sim::Card* card = receivers_[message.receiver].application.context().card())
      const sim::Card::Request posted{card};
    const auto received = queues_[message.receiver].poll();
    expect(received && received->status == IBV_WC_SUCCESS && received->wr_id == index &&
               received->byte_len == message.data.size() && received->qp_num == to_->number(),
           "a SEND did not complete the receive of the queue that it named");
  }

  Random random_;
  sim::World world_;
  Slotted sender_;
  Application::QueuePair from_;
  std::deque<Slotted> receivers_;
  std::deque<Application::XrcQueue> queues_;
  std::optional<Application::QueuePair> to_;
  std::vector<Message> messages_;
};

TEST_CASE("XRC reaches the application that each request names, before it completes",
          "[property]") {
  for_seeds(200, [](std::uint64_t seed) { XrcTrial{seed}.run(); });
}

TEST_CASE("UC and XRC keep their promises behind a slow copy engine", "[property][card]") {
  for_seeds(100, [](std::uint64_t seed) {
    run_uc(seed, false, true);
    XrcTrial{seed, true}.run();
  });
}

TEST_CASE("UC and XRC keep their promises when allocations fail", "[property]") {
  std::size_t failures = 0;
  const auto run = [&](std::uint64_t seed) {
    run_uc(seed, true);
    XrcTrial trial{seed};
    const sim::Shortages shortages{trial.world(), sim::Shortages::draw(seed, 100ms)};
    trial.run();
    failures += shortages.failures();
  };
  if (for_seeds(200, run)) CHECK(failures > 200);
}

}  // namespace
}  // namespace spindrift::property
