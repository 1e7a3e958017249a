// The engine's control socket. It runs on the control thread, and reaches the cores by messages.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>

#include "abi/encoding.hpp"
#include "abi/inspection.hpp"
#include "control/client.hpp"
#include "control/control_listener.hpp"
#include "control/viewer.hpp"
#include "monitor/capture.hpp"
#include "monitor/counter_board.hpp"
#include "monitor/snapshot.hpp"
#include "os/poller.hpp"
#include "os/socket.hpp"
#include "runtime/core_runtime.hpp"

namespace spindrift::control {

class Host;

enum class Lifetime : std::uint8_t {
  with_founder,  // It lasts until the command that started the engine has finished.
  // It lasts until no command holds a lease and no application has a device or channel open.
  with_last_user,
  until_stopped,
};

struct Reloaded {
  abi::Reload::Reply outcome;
  std::string text;
};
using Reload = std::function<Reloaded(const abi::Reload&)>;

class Server : NonMovable {
 public:
  using Usage = abi::ReadUsage::Reply;

  using OnReadable = std::function<void(const os::Descriptor&)>;

  struct Setup {
    std::string run_directory;
    Lifetime lifetime;
    os::Descriptor founder;  // a connection that holds the first lease, or none
    os::Descriptor stop;     // The server stops when this becomes readable.
    Client::OpenAddressSpace open_address_space;
    const fabric::Counters* fabric = nullptr;  // Only a lab has one.
    monitor::CounterBoard* board = nullptr;
    monitor::FailureLog::Scope logged = monitor::FailureLog::Scope::unasked;
    /// This decides on each ordinary user that connects, if the directory lets in more than it
    /// should.
    std::function<bool(pid_t)> admits{};
    Reload reload{};  // Only a daemon has this.
  };

  Server(runtime::CoreRuntime& runtime, Setup setup);

  /// Takes a tenant's applications from a socket that is listening.
  void add_listener(engine::Device& tenant, os::Descriptor socket);
  /// Takes them from another socket, and drops those who may no longer use the tenant. Returns how
  /// many processes have lost its device.
  std::size_t replace_listener(const engine::Device& tenant, os::Descriptor socket,
                               const std::function<bool(const Identity&)>& may_stay);
  /// Drops all that refers to the tenant, if anything does. Returns the same.
  std::size_t remove_listener(const engine::Device& tenant);
  /// A Host calls these two itself. Returns its tenant's listener, which must outlive it.
  ControlListener& add_host(Host& host);
  void remove_host(const Host& host);
  /// Calls back whenever the descriptor is readable, with its own copy of that.
  void watch(const os::Descriptor& descriptor, OnReadable on_readable);

  /// Waits for requests and for what the cores post, up to the timeout if there is one, and deals
  /// with them.
  void serve(std::optional<Duration> timeout);
  bool is_wanted() const;
  void stop() { stopped_ = true; }
  /// Drops every client and closes every socket, for an engine whose process goes on without it.
  void close();
  /// This is the last call in the child of a fork, where the sockets would otherwise seem to be
  /// served for ever.
  void forsake() noexcept;

  const ControlListener& own_listener() const { return listeners_.front(); }
  const monitor::CounterBoard* board() const { return board_; }
  /// Returns the most that any present client has done.
  Usage usage() const;
  /// Returns what all clients have carried, present and past.
  abi::Payload payload() const { return payload_of(past_payload_); }
  std::vector<const Client*> clients() const;
  std::size_t cm_channel_count() const;
  monitor::Snapshot snapshot(const Viewer& viewer, const abi::ReadStatistics& wanted) const;

 private:
  /// Clients add their payload to these as they leave.
  using Tally = std::shared_ptr<abi::Payload>;

  /// The session goes first, so a client that sees its socket close knows that copies are over.
  struct Peer : NonMovable {
    Peer(ControlListener& through, engine::ControlPlane& plane)
        : listener(through), control(plane), claim(through.sockets(), 1) {}
    ~Peer();

    ControlListener& listener;
    engine::ControlPlane& control;
    Quota::Claim claim;
    std::optional<os::Poller::Watch> socket;
    std::optional<os::Poller::Watch> process;
    os::Descriptor doorbell;
    std::map<wire::CoreIndex, os::Poller::Watch> doorbell_watches;
    std::optional<Client> client;
    std::optional<monitor::CounterBoard::Sampler> sampler;
    std::optional<monitor::Capture> capture;
    std::unique_ptr<spray::PathProbe> path_probe;  // It belongs to the first core.
    bool is_closing = false;                       // Its session is being torn down.
    bool has_lease = false;
    Usage usage = Usage::nothing;  // This is the most that any client under its lease has done.
    std::vector<std::uint64_t> lessees;  // Its client runs under these peers' leases.
    Tally past_payload;                  // It is that of the clients under its lease.
    std::vector<Tally> tallies;
  };
  struct Watcher {
    Watcher(os::Poller& poller, os::Descriptor descriptor, std::uint64_t tag, OnReadable callback)
        : watch(poller, std::move(descriptor), tag), on_readable(std::move(callback)) {}

    os::Poller::Watch watch;
    OnReadable on_readable;
  };
  struct Call {
    std::uint64_t id;
    Peer& peer;
    std::span<const std::byte> body;
    std::vector<os::Descriptor>& descriptors;

    Client& client() const;
    Viewer viewer() const;
    os::Descriptor take_descriptor(std::size_t index) const;
    void reply(const auto& answer, std::initializer_list<int> with = {}) const {
      os::send_message(peer.socket->descriptor(), abi::encode(abi::ReplyHeader{}, answer), with);
    }
    template <class Request>
    void forward() const;
  };

  static void send_refusal(const os::Descriptor& socket, int error, std::string_view reason = {});

  void listen(engine::Device* tenant, os::Descriptor socket);
  std::uint64_t add_peer(ControlListener& listener, os::Descriptor socket);
  void accept_peer(ControlListener& listener);
  void on_event(std::uint64_t tagged);
  void on_readable(std::uint64_t id);
  void dispatch(abi::Operation operation, const Call& call);
  void open(const Call& call);
  void create_qp(const Call& call);
  void open_xrcd(const Call& call);
  /// Searches only the devices that the caller may see.
  engine::Device& find_device(const Call& call, abi::DeviceName name) const;
  // These are in server_inspection.cpp.
  void read_statistics(const Call& call);
  void map_counters(const Call& call);
  void start_capture(const Call& call);
  void send_probes(const Call& call);
  static void read_echoes(const Call& call);

  // These are in server_reload.cpp.
  void reload(const Call& call);
  std::list<ControlListener>::iterator listener_of(const engine::Device& tenant);
  std::size_t evict(ControlListener& listener, const std::function<bool(const Peer&)>& is_barred);

  // These are in server_leases.cpp.
  static void take_lease(Peer& peer);
  void release_lease(const Call& call);
  std::vector<std::uint64_t> lessees_of(const Peer& client) const;
  void note_usage();
  abi::Payload payload_of(const Tally& tally) const;
  void read_payload(const Call& call) const;

  /// A client with many objects is torn down over several calls of serve(), between other requests.
  void drop(std::uint64_t id);
  /// Gives back at once all that the device's departed clients still hold.
  void finish_dropping(const engine::Device& device);
  void sweep();
  void serve_hosts();

  runtime::CoreRuntime& runtime_;
  Lifetime lifetime_;
  const fabric::Counters* fabric_;
  Client::OpenAddressSpace open_address_space_;
  monitor::CounterBoard* board_;
  monitor::FailureLog::Scope logged_;
  std::function<bool(pid_t)> admits_;
  Reload reload_;
  os::Poller& poller_;
  os::Poller::Watch stop_;
  std::list<ControlListener> listeners_;  // The engine's own comes first.
  std::uint64_t next_listener_ = 0;
  os::Descriptor spare_;  // It is given up to turn a client away when descriptors have run out.
  std::deque<Watcher> watchers_;
  std::atomic<bool> has_backlog_ = false;
  EventStream::OnBacklog on_backlog_;
  Instant next_flush_{};
  Tally past_payload_ = std::make_shared<abi::Payload>();
  std::map<std::uint64_t, Peer> peers_;
  std::vector<Host*> hosts_;
  bool has_busy_host_ = false;
  std::map<std::tuple<const engine::Device*, uid_t, std::string>, std::uint64_t> opened_;
  std::uint64_t next_id_ = 0;
  std::optional<std::uint64_t> founder_;
  bool stopped_ = false;
  // This is the latest listing that was too long to format on this thread.
  std::future<void> listing_;
};

}  // namespace spindrift::control
