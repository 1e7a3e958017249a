// An agent in front of a ServedHost, and programs that use it without libibverbs.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "agent/server/server.hpp"
#include "base/mistake.hpp"
#include "client/connecting.hpp"
#include "client/objects.hpp"
#include "client/pinned_arenas.hpp"
#include "fuzz/served_host.hpp"
#include "support/catch.hpp"

namespace spindrift::agent_test {

using fuzz::ServedHost;

/// Runs `turn` until the condition holds.
void await(auto&& turn, auto&& condition) {
  const auto give_up = std::chrono::steady_clock::now() + 20s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > give_up) FAIL("it never happened");
    turn();
  }
}

inline bool is_readable(const os::Descriptor& descriptor) {
  return os::wait_readable(descriptor, {});
}

struct Refusal {
  int error = 0;
  std::string reason{};

  bool says(std::string_view words) const { return reason.find(words) != std::string::npos; }
};

Refusal refusal_of(auto&& action) {
  try {
    action();
    return {};
  } catch (const Mistake& mistake) {
    return {mistake.code().value(), mistake.reason()};
  }
}

class Rig : NonMovable {
 public:
  explicit Rig(ServedHost::Threads threads = ServedHost::Threads::one,
               std::vector<uid_t> users = {})
      : card(threads),
        agent({.mailbox = card.mailboxes.host(),
               .container = container_,
               .kick = kick_,
               .io_addresses = {std::uint64_t{1} << 32, std::uint64_t{1} << 39},
               .unmap = [this](AddressRange range) { card.memory.unmap(range); },
               .run_directory = directory.path(),
               .sysfs_root = directory.path() / "sysfs",
               .users = std::move(users)}) {
    until([this] { return agent.is_ready(); });
  }

  void turn() {
    agent.serve(Duration{});
    card.turn();
  }
  void until(auto&& condition) {
    await([this] { turn(); }, condition);
  }
  /// With one thread, this is long enough for whatever does not wait for a timer.
  void turn_a_while() {
    for (int count = 0; count < 100; ++count) turn();
  }

 private:
  os::Descriptor container_ = os::create_alarm();
  os::Descriptor kick_ = os::create_alarm();

 public:
  ServedHost card;
  os::ScratchDirectory directory;
  agent::Server agent;
};

/// A connection whose calls keep the rig turning.
class Caller {
 public:
  Caller(Rig& rig, os::Descriptor connection) : socket(std::move(connection)), rig_(rig) {}
  explicit Caller(Rig& rig) : Caller(rig, os::connect_in(rig.directory.path(), abi::socket_name)) {}

  template <class Request>
  void send(const Request& request, std::span<const int> with = {}) const {
    os::send_message(
        socket, abi::encode(abi::RequestHeader{.operation = Request::operation}, request), with);
  }
  template <class Reply>
  Reply receive() {
    rig_.until([this] { return is_readable(socket); });
    std::array<std::byte, abi::max_message> buffer{};
    os::Received received = os::receive_message(socket, buffer);
    if (received.size == 0) fail_because(EIO, "hung up");
    descriptors = std::move(received.descriptors);
    const auto body = std::span{buffer}.first(received.size).subspan(sizeof(abi::ReplyHeader));
    if (const int error = abi::decode<abi::ReplyHeader>(buffer).error; error != 0)
      fail_because(error, std::string{reinterpret_cast<const char*>(body.data()), body.size()});
    return abi::decode<Reply>(body);
  }
  template <class Request>
  typename Request::Reply call(const Request& request, std::span<const int> with = {}) {
    send(request, with);
    return receive<typename Request::Reply>();
  }

  abi::Open::Reply open() { return call(abi::Open{abi::device_name(ServedHost::tenant_name)}); }
  nlohmann::json statistics() {
    call(abi::ReadStatistics{1, 1});
    return nlohmann::json::parse(os::read_all(descriptors.at(0).get()));
  }

  os::Descriptor socket;
  std::vector<os::Descriptor> descriptors;  // They came with the last reply.

 private:
  Rig& rig_;
};

/// It has two RC queue pairs that are connected to each other, and one region.
class Program : NonMovable {
 public:
  static constexpr std::uint64_t queue_cookie = 0xc0;
  static constexpr std::size_t size = 8192;

  explicit Program(Rig& rig) : Program(rig, Caller{rig}) {}
  Program(Rig& rig, Caller connected)
      : engine(std::move(connected)),
        device(engine.open()),
        async_events(std::move(engine.descriptors.at(1))),
        rig_(rig),
        pinner_(std::make_unique<Iommu>(rig.card.memory), window()),
        arenas(pinner_),
        queue(arenas, 16, 1),
        sender(arenas, IBV_QPT_RC, capacity),
        receiver(arenas, IBV_QPT_RC, capacity),
        pin(pinner_, {address(), address() + 2 * size}, true) {
    arenas.pin_doorbell();
    pd = engine.call(abi::AllocPd{}).handle;
    key = engine
              .call(abi::RegisterRegion{pd, IBV_ACCESS_LOCAL_WRITE, pin.io_address(), address(),
                                        2 * size})
              .handle;
    const abi::Handle channel = engine.call(abi::CreateEventChannel{}).handle;
    completion_events = std::move(engine.descriptors.at(0));
    queue.create(engine, {.cookie = queue_cookie, .channel = channel});
    for (client::QueuePair* qp : {&sender, &receiver}) {
      qp->create(engine, {.cookie = reinterpret_cast<std::uintptr_t>(qp),
                          .pd = pd,
                          .send_completions = queue.handle(),
                          .receive_completions = queue.handle(),
                          .signal_all = 1});
    }
    for (const auto& [from, to] : {std::pair{&sender, &receiver}, {&receiver, &sender}}) {
      client::connect(engine, from->created().handle, IBV_QPT_RC,
                      {ServedHost::tenant_address().bytes, to->created().number}, {});
    }
  }
  /// Its memory is about to go, which real pins would outlast.
  ~Program() { rig_.card.memory.unmap(window()); }

  AddressRange window() const {
    return {device.first_io_address, device.first_io_address + device.io_addresses};
  }
  std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(memory.bytes().data()); }

  void post_receive() {
    ibv_sge into{address() + size, size, key};
    ibv_recv_wr request{.wr_id = 1, .next = nullptr, .sg_list = &into, .num_sge = 1};
    REQUIRE(receiver.post(&request) == 0);
  }
  std::vector<ibv_wc> poll() {
    std::vector<ibv_wc> all(16);
    all.resize(queue.poller().poll(static_cast<int>(all.size()), all.data()));
    return all;
  }
  /// Sends the first half of the region into the second, and checks that.
  void exchange() {
    const std::span bytes = memory.bytes();
    std::ranges::fill(bytes.first(size), std::byte{++pattern_});
    post_receive();
    ibv_sge from{address(), size, key};
    ibv_send_wr request{};
    request.sg_list = &from;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    REQUIRE(sender.post(&request) == 0);
    rig_.card.kick();
    std::size_t completed = 0;
    rig_.until([&] {
      for (const ibv_wc& each : poll()) {
        REQUIRE(each.status == IBV_WC_SUCCESS);
        ++completed;
      }
      return completed == 2;
    });
    CHECK(std::ranges::equal(bytes.first(size), bytes.subspan(size, size)));
  }

  Caller engine;
  abi::Open::Reply device;
  os::Descriptor async_events;
  os::Descriptor completion_events;

 private:
  static constexpr ibv_qp_cap capacity{4, 4, 1, 1, 0};

  class Iommu final : public client::Iommu {
   public:
    explicit Iommu(fuzz::MappedMemory& mapped) : mapped_(mapped) {}
    int map(AddressRange pages, std::uint64_t io_address, bool is_writable) override {
      mapped_.map(io_address, {reinterpret_cast<std::byte*>(pages.start), pages.size()},
                  is_writable);
      return 0;
    }
    bool unmap(AddressRange io_addresses) override {
      mapped_.unmap(io_addresses);
      return true;
    }

   private:
    fuzz::MappedMemory& mapped_;
  };

  Rig& rig_;
  client::Pinner pinner_;
  std::uint8_t pattern_ = 0;

 public:
  client::PinnedArenas arenas;
  client::CompletionQueue queue;
  client::QueuePair sender;
  client::QueuePair receiver;
  os::Mapping memory = os::Mapping::anonymous(2 * size);
  client::Pinner::Pin pin;
  abi::Handle pd = 0;
  std::uint32_t key = 0;
};

}  // namespace spindrift::agent_test
