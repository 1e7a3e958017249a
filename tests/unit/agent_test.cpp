// The client protocol through an agent, a mailbox and a card's relay.
#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <fstream>

#include "abi/cm_abi.hpp"
#include "os/process.hpp"
#include "unit/agent_rig.hpp"

namespace spindrift::agent_test {
namespace {

namespace mailbox = abi::mailbox;
using mailbox::Kind;

std::string port_file(const Rig& rig, const std::string& name) {
  std::string line;
  std::getline(std::ifstream{rig.directory.path() / "sysfs/class/infiniband/blue/ports/1" / name},
               line);
  return line;
}

ib_uverbs_async_event_desc read_event(Rig& rig, const os::Descriptor& stream) {
  rig.until([&] { return is_readable(stream); });
  ib_uverbs_async_event_desc event{};
  REQUIRE(::read(stream.get(), &event, sizeof event) > 0);
  return event;
}

abi::ModifyQueuePair to_error(const client::QueuePair& qp) {
  abi::ModifyQueuePair request{qp.created().handle, IBV_QP_STATE};
  request.attributes.qp_state = IBV_QPS_ERR;
  return request;
}

bool is_cut_off(const Program& program) { return os::has_hung_up(program.engine.socket.get()); }

/// Opens the tenant's device as a program on the card itself.
Caller open_locally(Rig& rig) {
  Caller local{rig, os::connect_in(rig.card.tenants_directory(), abi::socket_name)};
  static const char guard = 0;
  const os::Descriptor rings = os::create_shared_memory("rings", 1 << 20);
  const os::Descriptor memory{::open("/proc/self/mem", O_RDWR | O_CLOEXEC)};
  local.call(abi::Open{{"blue"}, reinterpret_cast<std::uintptr_t>(&guard)},
             std::array{rings.get(), memory.get()});
  return local;
}

Caller connect_as(Rig& rig, uid_t user) {
  REQUIRE(::seteuid(user) == 0);
  ::setfsuid(0);  // The directory is private.
  Caller caller{rig};
  REQUIRE(::seteuid(0) == 0);
  return caller;
}

class CmChannel {
 public:
  explicit CmChannel(Caller& engine) : engine_(engine) {
    engine.call(abi::OpenCmChannel{});
    socket = std::move(engine.descriptors.at(0));
  }

  template <class Response = abi::Done>
  Response execute(std::uint32_t number, const auto& body, int old = -1) {
    const auto command = abi::encode(rdma_ucm_cmd_hdr{number, 0, 0}, body);
    const std::array sockets{socket.get(), old};
    return abi::decode<Response>(engine_.call(abi::decode<abi::CmCommand>(command),
                                              std::span{sockets}.first(old < 0 ? 1 : 2)));
  }
  std::uint32_t create_id() {
    return execute<rdma_ucm_create_id_resp>(RDMA_USER_CM_CMD_CREATE_ID,
                                            rdma_ucm_create_id{7, 0, RDMA_PS_TCP, IBV_QPT_RC, {}})
        .id;
  }
  void bind(std::uint32_t id) {
    execute(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{0, own_address(), id});
  }
  void resolve(std::uint32_t id) {
    execute(RDMA_USER_CM_CMD_RESOLVE_IP, rdma_ucm_resolve_ip{{}, own_address(), id, 1000});
  }
  rdma_ucm_event_resp get_event() {
    return execute<rdma_ucm_event_resp>(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{});
  }

  os::Descriptor socket;

 private:
  static sockaddr_in6 own_address() {
    const sockaddr_in v4{AF_INET, htons(7471), {htonl(0x0a000002)}, {}};
    return abi::decode<sockaddr_in6>(std::as_bytes(std::span{&v4, 1}));
  }

  Caller& engine_;
};

TEST_CASE("a program sends through an agent, and leaves nothing behind", "[agent]") {
  Rig rig{GENERATE(ServedHost::Threads::one, ServedHost::Threads::as_in_a_daemon)};
  Caller command{rig};
  command.call(abi::TakeLease{});
  CHECK(command.call(abi::ReadUsage{}) == abi::ReadUsage::Reply::nothing);
  // A card may look at what it imports, and a program that only queries has pinned nothing.
  Caller idle{rig};
  const std::uint64_t unpinned = idle.open().first_io_address;
  CHECK_FALSE(rig.card.has_imported({unpinned, unpinned + 1}));
  idle.socket = {};
  Program program{rig};
  CHECK(rig.card.has_imported({program.window().start, program.window().start + 1}));
  CHECK(program.device.cores == 1);
  CHECK(program.device.guid == rig.card.tenant().guid());
  CHECK(rig.card.has_imported({program.pin.io_address(), program.pin.io_address() + 16384}));
  CHECK(command.call(abi::ReadUsage{}) == abi::ReadUsage::Reply::prepared);

  program.queue.poller().arm(false);
  program.exchange();
  CHECK(read_event(rig, program.completion_events).element == Program::queue_cookie);
  CHECK(command.call(abi::ReadPayload{}).total() == Program::size);
  Caller later_command{rig};
  later_command.call(abi::TakeLease{});
  program.exchange();

  ::shutdown(program.engine.socket.get(), SHUT_WR);
  // The session is ending as this is asked.
  CHECK(command.call(abi::ReadPayload{}).total() == 2 * Program::size);
  rig.until([&] { return is_cut_off(program); });
  CHECK(rig.card.is_empty());
  CHECK_FALSE(rig.card.memory.has_any_in(program.window()));
  CHECK(command.call(abi::ReadPayload{}).total() == 2 * Program::size);
  CHECK(command.call(abi::ReadUsage{}) == abi::ReadUsage::Reply::transferred);
  CHECK(later_command.call(abi::ReadPayload{}).total() == 0);
  CHECK(command.call(abi::ReleaseLease{}).engine_is_ending == 0);
}

TEST_CASE("a destroyed object's unread events are taken back at the agent", "[agent]") {
  Rig rig;
  Program program{rig};
  for (int count = 0; count < 3; ++count) {
    program.queue.poller().arm(false);
    program.exchange();
  }
  read_event(rig, program.completion_events);
  rig.until([&] { return is_readable(program.completion_events); });

  client::Srq srq{program.arenas, 4, 1};
  srq.create(program.engine, {.pd = program.pd});
  for (const std::uint32_t read : {0, 1}) {
    client::QueuePair qp{program.arenas, IBV_QPT_RC, {4, 0, 1, 0, 0}};
    qp.create(program.engine, {.cookie = 5, .pd = program.pd, .srq = srq.handle()});
    program.engine.call(to_error(qp));
    REQUIRE(is_readable(program.async_events));
    if (read == 1)
      CHECK(read_event(rig, program.async_events).event_type == IBV_EVENT_QP_LAST_WQE_REACHED);
    CHECK(program.engine.call(abi::DestroyQueuePair{qp.created().handle}).async_events == read);
    CHECK_FALSE(is_readable(program.async_events));
  }

  for (const client::QueuePair* qp : {&program.sender, &program.receiver})
    program.engine.call(abi::DestroyQueuePair{qp->created().handle});
  const auto destroyed = program.engine.call(abi::DestroyCompletionQueue{program.queue.handle()});
  CHECK(destroyed.completion_events == 1);
  CHECK_FALSE(is_readable(program.completion_events));
}

TEST_CASE("a request waits for a slow host, and the card's control thread does not", "[agent]") {
  Rig rig;
  Program program{rig};
  Program other{rig};
  Caller local = open_locally(rig);
  program.post_receive();
  rig.card.memory.is_stuck = true;
  program.engine.send(to_error(program.receiver));
  rig.turn_a_while();
  CHECK_FALSE(is_readable(program.engine.socket));
  CHECK(other.engine.call(abi::QueryPort{}).is_up == 1);
  local.call(abi::AllocPd{});

  rig.card.memory.is_stuck = false;
  rig.card.kick();
  program.engine.receive<abi::Done>();
  const std::vector<ibv_wc> flushed = program.poll();
  REQUIRE(flushed.size() == 1);
  CHECK(flushed[0].status == IBV_WC_WR_FLUSH_ERR);
  other.exchange();
}

TEST_CASE("events that could overtake completions wait for a slow host", "[agent]") {
  Rig rig;
  Program program{rig};
  Caller cm{rig};
  CmChannel channel{cm};
  const std::uint32_t id = channel.create_id();
  rig.card.memory.is_stuck = true;
  rig.card.tenant().raise(IBV_EVENT_GID_CHANGE);
  cm.send(abi::decode<abi::CmCommand>(abi::encode(
              rdma_ucm_cmd_hdr{RDMA_USER_CM_CMD_QUERY_ROUTE, 0, 0}, rdma_ucm_query{0, id, 0})),
          std::array{channel.socket.get()});
  rig.turn_a_while();
  CHECK_FALSE(is_readable(program.async_events));
  CHECK_FALSE(is_readable(cm.socket));
  rig.card.memory.is_stuck = false;
  rig.card.kick();
  CHECK(read_event(rig, program.async_events).event_type == IBV_EVENT_GID_CHANGE);
  cm.receive<abi::Done>();
}

TEST_CASE("an rdma_cm socket is readable while the card has events for it", "[agent]") {
  Rig rig;
  Caller engine{rig};
  CmChannel first{engine};
  CmChannel second{engine};
  const std::uint32_t id = first.create_id();
  CHECK(refusal_of([&] { first.get_event(); }).error == EAGAIN);
  CHECK_FALSE(is_readable(first.socket));
  first.resolve(id);
  rig.until([&] { return is_readable(first.socket); });

  second.execute(RDMA_USER_CM_CMD_MIGRATE_ID, rdma_ucm_migrate_id{0, id, 0}, first.socket.get());
  CHECK_FALSE(is_readable(first.socket));
  CHECK(is_readable(second.socket));
  CHECK(second.get_event().uid == 7);
  CHECK_FALSE(is_readable(second.socket));

  first.bind(first.create_id());
  const std::uint32_t rival = second.create_id();
  CHECK(refusal_of([&] { second.bind(rival); }).error == EADDRINUSE);
  first.socket = {};
  second.bind(rival);
  second.socket = os::create_alarm();
  CHECK(refusal_of([&] { second.create_id(); }).error == EBADF);
  rig.until([&] { return rig.card.is_empty(); });
}

TEST_CASE("programs lose their device with the card, and new ones work when it is back",
          "[agent]") {
  Rig rig{GENERATE(ServedHost::Threads::one, ServedHost::Threads::as_in_a_daemon)};
  Caller command{rig};
  command.call(abi::TakeLease{});
  Program orphan{rig};
  Caller cm{rig};
  const CmChannel channel{cm};
  rig.card.memory.is_stuck = true;
  orphan.engine.send(abi::AllocPd{});
  rig.turn();

  rig.card.mailboxes.reset(false);
  rig.until([&] { return is_cut_off(orphan); });
  CHECK_FALSE(rig.card.memory.has_any_in(orphan.window()));
  for (const os::Descriptor* each : std::initializer_list<const os::Descriptor*>{
           &orphan.async_events, &orphan.completion_events, &channel.socket, &cm.socket})
    CHECK(os::has_hung_up(each->get()));
  rig.until([&] { return rig.card.is_empty(); });
  CHECK(port_file(rig, "state") == "1: DOWN");
  CHECK(refusal_of([&] { Caller{rig}.open(); }).says("the card's engine does not answer"));
  CHECK(refusal_of([&] { command.statistics(); }).error == ENETDOWN);
  CHECK(refusal_of([&] { Caller{rig}.call(abi::OpenCmChannel{}); }).error == ENETDOWN);

  rig.card.memory.is_stuck = false;
  rig.card.mailboxes.reset();
  rig.until([&] { return rig.agent.is_ready(); });
  CHECK(port_file(rig, "state") == "4: ACTIVE");
  // The orphan will yet unmap what it thinks is its own.
  for (int count = 0; count < 40; ++count)
    CHECK(Caller{rig}.open().first_io_address != orphan.window().start);
  Program{rig}.exchange();
  CHECK(command.call(abi::ReadPayload{}).total() == Program::size);
}

TEST_CASE("a program that unmaps its rings loses only its own device", "[agent]") {
  Rig rig;
  Program careless{rig};
  Program other{rig};
  rig.card.memory.unmap({careless.window().start, careless.window().start + 1});
  rig.card.kick();
  rig.until([&] { return is_cut_off(careless); });
  CHECK_FALSE(rig.card.memory.has_any_in(careless.window()));
  CHECK(rig.card.server().clients().size() == 1);
  other.exchange();
}

TEST_CASE("a dead program's memory is unmapped, though another has its socket", "[agent]") {
  Rig rig;
  os::Descriptor socket{os::check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket")};
  const os::Descriptor directory{::open(rig.directory.path().c_str(), O_PATH | O_CLOEXEC)};
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  (os::path_of(directory.get()) + "/control").copy(address.sun_path, sizeof address.sun_path - 1);
  auto [ours, theirs] = os::socket_pair();
  const pid_t child = os::check(::fork(), "fork");
  if (char byte = 0; child == 0) {
    ours = {};
    const bool has_waited =
        ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
        ::write(theirs.get(), &byte, 1) == 1 && ::read(theirs.get(), &byte, 1) == 0;
    ::_exit(has_waited ? 0 : 1);
  }
  rig.until([&ours = ours] { return is_readable(ours); });
  const Program program{rig, Caller{rig, std::move(socket)}};
  CHECK(Caller{rig}.statistics()["clients"][0]["pid"] == child);

  rig.card.memory.is_stuck = true;
  ::shutdown(ours.get(), SHUT_WR);
  REQUIRE(::waitpid(child, nullptr, 0) == child);
  rig.turn_a_while();
  CHECK(rig.card.memory.has_any_in(program.window()));  // The card has not let go of it.
  rig.card.memory.is_stuck = false;
  rig.card.kick();
  rig.until([&] { return !rig.card.memory.has_any_in(program.window()); });
  CHECK(rig.card.is_empty());
}

TEST_CASE("an agent serves root and one other user, or those named", "[agent]") {
  if (::geteuid() != 0) {
    Rig rig{ServedHost::Threads::one, {::geteuid() + 1}};
    CHECK(refusal_of([&] { Caller{rig}.open(); }).says("--user"));
    return;
  }
  const bool is_named = GENERATE(false, true);
  Rig rig{ServedHost::Threads::one, is_named ? std::vector<uid_t>{1001} : std::vector<uid_t>{}};
  Caller root{rig};
  root.open();
  connect_as(rig, 1002).statistics();  // Looking claims nothing.
  connect_as(rig, 1001).open();
  for (const Refusal& refusal : {refusal_of([&] { connect_as(rig, 1002).open(); }), refusal_of([&] {
                                   connect_as(rig, 1002).call(abi::OpenCmChannel{});
                                 })}) {
    CHECK(refusal.error == EACCES);
    CHECK(refusal.says("--user"));
  }
  Caller user = connect_as(rig, 1001);
  user.open();
  CHECK(user.statistics()["clients"].size() == 1);
  CHECK(root.statistics()["clients"].size() == 2);
  CHECK(connect_as(rig, 1002).statistics()["clients"].empty());
}

TEST_CASE("a host is shown its own programs and nothing else of the card", "[agent]") {
  Rig rig;
  Caller local = open_locally(rig);
  Program program{rig};
  program.exchange();
  const nlohmann::json shown = Caller{rig}.statistics();
  REQUIRE(shown["devices"].size() == 1);
  CHECK(shown["devices"][0]["name"] == "blue");
  REQUIRE(shown["clients"].size() == 1);
  CHECK(shown["clients"][0]["command"] == os::name_of(::getpid()));
  CHECK(shown["clients"][0]["queue_pair_list"].size() == 2);
  CHECK(shown["clients_opened"].size() == 1);
  CHECK(shown["engine_pid"] == 0);
  CHECK(shown["network_namespace"] == 0);
  CHECK(local.statistics()["clients"].size() == 2);  // It is the card's operator.

  // Several commands may ask at once.
  std::array askers{Caller{rig}, Caller{rig}, Caller{rig}};
  for (const Caller& each : askers) each.send(abi::ReadStatistics{});
  for (Caller& each : askers) each.receive<abi::Done>();

  Caller sampler{rig};
  sampler.call(abi::MapCounters{abi::device_name("blue")});
  const monitor::CounterView counters{sampler.descriptors.at(0)};
  const auto column = std::ranges::find(counters.names(), "host_stored_bytes");
  const auto stored = [&] { return counters.read().at(column - counters.names().begin()); };
  const std::uint64_t before = stored();
  CHECK(before >= Program::size);
  program.exchange();
  rig.until([&] { return stored() >= before + Program::size; });
  CHECK_FALSE(port_file(rig, "counters/port_xmit_packets").empty());

  CHECK(refusal_of([&] { Caller{rig}.call(abi::Open{{"card"}}); }).error == ENODEV);
  CHECK(refusal_of([&] { sampler.call(abi::Reload{}); }).says("on the card"));
  CHECK(refusal_of([&] { sampler.call(abi::StartCapture{}); }).says("on the card"));
  CHECK(refusal_of([&] { sampler.call(abi::SendProbes{}); }).says("on the card"));
}

TEST_CASE("the host's sysfs tree changes before its programs are told", "[agent]") {
  Rig rig;
  const Program program{rig};
  CHECK(port_file(rig, "gids/0") == "0000:0000:0000:0000:0000:ffff:0a00:0002");
  engine::Device& tenant = rig.card.tenant();
  net::LinkState link = net::LinkState::emulated(wire::IpAddress::v4(0x0a000009));
  link.is_up = false;
  for (const ibv_event_type event : tenant.update(link)) tenant.raise(event);
  CHECK(read_event(rig, program.async_events).event_type == IBV_EVENT_GID_CHANGE);
  CHECK(port_file(rig, "gids/0") == "0000:0000:0000:0000:0000:ffff:0a00:0009");
  CHECK(port_file(rig, "state") == "1: DOWN");
  CHECK(read_event(rig, program.async_events).event_type == IBV_EVENT_PORT_ERR);
}

TEST_CASE("a file names one XRC domain on the host, and another on the card", "[agent]") {
  Rig rig;
  const os::Descriptor file = os::create_shared_memory("domain", 1);
  const auto open = [&](Caller& caller, abi::OpenXrcd request) {
    return refusal_of([&] { caller.call(request, std::array{file.get()}); }).error;
  };
  Caller local = open_locally(rig);
  Caller first{rig};
  Caller second{rig};
  first.open();
  second.open();
  CHECK(open(local, {1, 1}) == 0);
  CHECK(open(first, {0, 0}) == ENOENT);
  const std::uint64_t sockets = rig.card.tenant().quotas().sockets.used();
  CHECK(open(first, {1, 1}) == 0);
  CHECK(rig.card.tenant().quotas().sockets.used() == sockets + 1);
  CHECK(open(second, {1, 1}) == EEXIST);
  CHECK(open(second, {0, 0}) == 0);
  first.call(abi::CloseXrcd{0});
  CHECK(open(first, {1, 1}) == EEXIST);
  second.call(abi::CloseXrcd{0});
  CHECK(open(first, {0, 0}) == ENOENT);
}

TEST_CASE("a host's contexts and channels count against the tenant's sockets", "[agent]") {
  Rig rig;
  rig.card.tenant().quotas().sockets.set_limit(100);
  // These are more at once than the mailbox may have unanswered.
  std::deque<Caller> programs;
  while (programs.size() < 100) programs.emplace_back(rig).send(abi::Open{{"blue"}});
  for (std::size_t count = 0; count < 2 * programs.size(); ++count) rig.agent.serve(Duration{});
  for (Caller& each : programs) {
    each.receive<abi::Done>();
    each.descriptors.clear();
  }
  CHECK(refusal_of([&] { Caller{rig}.open(); }).says("max_sockets"));
  CHECK(refusal_of([&] { Caller{rig}.call(abi::OpenCmChannel{}); }).says("max_sockets"));
  programs.pop_back();
  Caller{rig}.open();
}

TEST_CASE("I/O addresses go to a few large windows and many small ones", "[agent]") {
  const AddressRange all{std::uint64_t{1} << 32, std::uint64_t{1} << GENERATE(39, 48)};
  agent::IoWindows owner{all, [](AddressRange /*any*/) {}};
  std::deque<agent::IoWindows::Window> windows;
  while (refusal_of([&] { windows.emplace_back(owner); }).error == 0) {
  }
  CHECK(windows.size() > 1000);
  CHECK(windows[15].range().size() == all.end / 64);
  std::uint64_t end = all.end;
  for (const auto& window : windows) {
    const AddressRange range = window.range();
    REQUIRE((std::has_single_bit(range.size()) && range.start % range.size() == 0));
    REQUIRE((range.start >= all.start && range.end <= std::exchange(end, range.start)));
  }
  windows.pop_front();
  CHECK(windows.emplace_back(owner).range().end == all.end);
}

// ---- Hosts with no agent of ours

class HostileHost : NonMovable {
 public:
  /// Returns the next message.
  fuzz::RawHost::Message next() {
    await(
        [this] {
          card.turn();
          raw.receive();
        },
        [this] { return !raw.received.empty(); });
    auto first = std::move(raw.received.front());
    raw.received.pop_front();
    return first;
  }
  /// It takes no replies meanwhile.
  void send(const mailbox::Header& header, const auto& body) {
    await([this] { card.turn(); },
          [&] {
            return raw.send(header, std::as_bytes(std::span{&body, 1}));
          });
  }
  int ask(Kind kind, std::uint32_t subject = 0, const std::array<std::uint16_t, 4>& body = {}) {
    send({.kind = kind, .subject = subject}, body);
    const mailbox::Header header = next().header;
    REQUIRE(header.kind == Kind::reply);
    return header.error;
  }
  /// Checks that it has lost all that it had, and can begin again.
  void expect_farewell(int error) {
    await([this] { card.turn(); }, [this] { return card.is_empty(); });
    mailbox::Header header;
    while (header.kind != Kind::farewell) header = next().header;
    CHECK(header.error == error);
    send({.kind = Kind::open}, mailbox::Opening{});
    CHECK(ask(Kind::hello) == 0);
    CHECK(card.is_empty());
  }

  ServedHost card;
  fuzz::RawHost raw{card.mailboxes.host()};
};

TEST_CASE("a host can ask only for what its programs need", "[agent]") {
  HostileHost host;
  REQUIRE(host.ask(Kind::hello) == 0);
  REQUIRE(host.ask(Kind::open, 1) == 0);
  CHECK(host.ask(Kind::open, 1) == EBUSY);
  const auto request = [&](abi::Operation operation, std::uint32_t session = 1) {
    return host.ask(Kind::request, session, {0, static_cast<std::uint16_t>(operation)});
  };
  using enum abi::Operation;
  for (const abi::Operation each : {open, add_arena, take_lease, release_lease, read_payload,
                                    map_counters, start_capture, send_probes, read_echoes, reload})
    CHECK(request(each) == EOPNOTSUPP);
  CHECK(request(alloc_pd, 2) == EIO);
  CHECK(request(alloc_pd) == 0);
  CHECK(host.ask(Kind::cm_command, 1) == EBADF);
  CHECK(host.ask(Kind::events) == EOPNOTSUPP);
}

TEST_CASE("a host that breaks the protocol loses all that it has", "[agent]") {
  HostileHost host;
  REQUIRE(host.ask(Kind::hello) == 0);
  REQUIRE(host.ask(Kind::open, 0) == 0);
  REQUIRE(host.ask(Kind::open_channel, 1) == 0);
  SECTION("with a short message") {
    const std::array<std::uint16_t, 2> start{abi::client_protocol_version, 4};
    REQUIRE(host.card.mailboxes.host().send(std::as_bytes(std::span{start})));
    host.expect_farewell(EPROTO);
  }
  SECTION("by taking no replies") {
    for (std::size_t count = 0; count <= mailbox::max_unanswered + fuzz::MailboxPair::capacity;
         ++count)
      host.send({.kind = Kind::read_counters}, abi::Done{});
    host.expect_farewell(EPROTO);
  }
  SECTION("by asking for listings side by side") {
    for (int count = 0; count < 2; ++count)
      host.send({.kind = Kind::read_statistics}, mailbox::Listing{});
    host.expect_farewell(EPROTO);
  }
  SECTION("by taking no events") {
    constexpr std::uint32_t sessions = 256;
    for (std::uint32_t number = 1; number < sessions; ++number)
      REQUIRE(host.ask(Kind::open, number) == 0);
    for (std::size_t count = 0; count < control::Host::max_notes + 4096; count += sessions) {
      host.card.tenant().raise(IBV_EVENT_GID_CHANGE);
      host.card.turn();
    }
    host.expect_farewell(ENOBUFS);
  }
}

TEST_CASE("an agent of another release is told so", "[agent]") {
  HostileHost host;
  host.send({.version = abi::client_protocol_version + 1, .kind = Kind::hello}, abi::Done{});
  const auto [header, reason] = host.next();
  CHECK(header.kind == Kind::farewell);
  CHECK(header.error == EPROTONOSUPPORT);

  // An agent that hears this ends, and gives the card's words.
  fuzz::MailboxPair pair;
  const os::ScratchDirectory directory;
  const os::Descriptor none;
  agent::Server agent{{pair.host(), none, none, {0, UINT32_MAX * 16ULL}, {}, directory.path(), {}}};
  agent.serve(Duration{});
  REQUIRE(fuzz::RawHost{pair.card()}.send(header, std::as_bytes(std::span{reason})));
  CHECK_THROWS_WITH(agent.serve(Duration{}), reason);
  CHECK(reason.ends_with("install one release of Spindrift on both"));
}

}  // namespace
}  // namespace spindrift::agent_test
