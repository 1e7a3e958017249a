// The agent's control socket. To programs and commands it looks like a daemon's, and it passes on
// to the card what only the card can answer. It runs on one thread, and never waits for the card.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "abi/inspection.hpp"
#include "agent/server/card.hpp"
#include "agent/server/cm_channels.hpp"
#include "agent/server/context.hpp"
#include "agent/server/device_files.hpp"
#include "agent/server/io_windows.hpp"
#include "base/function_ref.hpp"
#include "os/poller.hpp"

namespace spindrift::agent {

class Server final : Card::Observer {
 public:
  /// What it refers to must outlive the server.
  struct Setup {
    pci::Mailbox& mailbox;
    const os::Descriptor& container;
    const os::Descriptor& kick;
    AddressRange io_addresses;
    IoWindows::Unmap unmap;
    /// The caller has claimed it, and clears it afterwards. Anyone who can enter it may connect.
    std::filesystem::path run_directory;
    std::filesystem::path sysfs_root;
    /// Root and these may use the device. With none, it is the first other user who tries.
    std::vector<uid_t> users{};
    os::Descriptor stop{};  // If there is one, the server stops when it becomes readable.
  };

  explicit Server(Setup setup);
  /// Programs lose their device, and their memory is unmapped.
  ~Server() override;

  /// Waits for requests and for the card, up to the timeout if there is one, and deals with them.
  /// Throws std::runtime_error if the first card to answer is of another release.
  void serve(std::optional<Duration> timeout);
  bool is_wanted() const { return !stopped_; }
  /// Returns whether the card is there, and the sysfs tree is whole.
  bool is_ready() const { return is_ready_; }
  /// Returns nothing until the card has answered.
  std::string device_name() const { return files_.name(); }
  /// Returns those whom it serves besides root.
  const std::vector<uid_t>& users() const { return users_; }

 private:
  using Clock = std::chrono::steady_clock;
  /// It is also the number of the peer's session on the card.
  using PeerId = std::uint32_t;
  using Bytes = std::span<const std::byte>;

  /// The window goes first, and the streams of events after the socket. So a program that hears of
  /// its end finds its memory unmapped, and its socket closed.
  struct Peer : NonMovable {
    Peer(os::Poller& poller, os::Descriptor connection, std::uint64_t tag);

    std::unique_ptr<Context> context;
    os::Descriptor socket;
    // These two end when it leaves.
    std::optional<os::Poller::Watch> requests;
    std::optional<os::Poller::Watch> process;
    ucred who;
    /// A program that has lost its device can still map and unmap there, so this outlasts that.
    std::optional<IoWindows::Window> window;
    std::shared_ptr<Account> account;  // It is that of its lease.
    std::optional<abi::ReadStatistics> wanted_listing;
    bool has_lease = false;
    bool is_asking = false;
    bool has_left = false;  // The card has yet to confirm the end of its session.
    bool is_cut_off = false;
    bool has_used_cm = false;
    bool is_sampling = false;
    bool wants_counters = false;
  };
  struct Call {
    PeerId id;
    Peer& peer;
    Bytes message;
    std::vector<os::Descriptor>& descriptors;

    Bytes body() const { return message.subspan(sizeof(abi::RequestHeader)); }
    Context& context() const;
  };
  using OnSuccess = std::function<void(Peer&, const Card::Reply&)>;

  static Bytes bytes_of(const auto& value) { return std::as_bytes(std::span{&value, 1}); }

  Peer* find(PeerId id);
  void on_ready(std::uint64_t tagged);
  void accept_peer();
  void watch_process(PeerId id, Peer& peer);
  void read_request(PeerId id);
  /// Runs the step, and refuses the peer's request if that throws.
  void refusing(PeerId id, FunctionRef step);
  void answer(PeerId id, const Card::Reply& reply, std::initializer_list<int> with = {});
  void reply(PeerId id, const auto& body, std::initializer_list<int> with = {}) {
    answer(id, {0, {reinterpret_cast<const char*>(&body), sizeof body}}, with);
  }
  /// The peer has gone, or is to. Its session ends first.
  void drop(PeerId id);
  /// The peer's session or channels have gone, and it is told as by a daemon that dies.
  void cut_off(PeerId id);
  void reap_channels();
  void refresh_counters();
  void on_counters(const Card::Reply& counters);
  /// Runs a step that writes the device's files. A failure is only logged.
  void update_files(FunctionRef step);

  void on_description(const abi::mailbox::Description& description) override;
  void on_event(const abi::mailbox::Event& event) override;
  void on_ended(std::uint32_t session, const abi::mailbox::Tally& tally) override;
  void on_loss() override;

  // These are in server_requests.cpp.
  void dispatch(const Call& call);
  void admit(uid_t user);
  void require_device(abi::DeviceName name) const;
  void open(const Call& call);
  /// Passes on a request of an open session, and a refusal. The callback has to answer otherwise.
  void forward(const Call& call, abi::mailbox::Kind kind, Bytes body, OnSuccess on_success);
  void open_xrcd(const Call& call);
  void open_cm_channel(const Call& call);
  void execute_cm_command(const Call& call);
  /// Brings the account of the caller's lease up to date, and gives it to the callback.
  void read_account(const Call& call, const std::function<void(const Account&)>& on_account);
  void start_next_listing();

  const os::Descriptor& container_;
  const os::Descriptor& kick_;
  std::vector<uid_t> users_;
  bool has_named_users_;
  IoWindows windows_;
  DeviceFiles files_;
  Card card_;
  CmChannels cm_channels_;
  os::Poller poller_;
  os::Poller::Watch listener_;
  os::Poller::Watch card_events_;
  os::Poller::Watch cm_closures_;
  std::optional<os::Poller::Watch> stop_;
  os::Descriptor spare_;  // It is given up to turn a program away when descriptors have run out.
  bool has_backlog_ = false;
  control::EventStream::OnBacklog on_backlog_ = [this] { has_backlog_ = true; };
  std::map<os::FileId, std::weak_ptr<XrcdName>> xrcd_names_;
  std::uint64_t last_xrcd_name_ = 0;
  std::map<PeerId, Peer> peers_;
  PeerId last_peer_ = 0;
  PeerId last_listed_ = 0;
  bool is_listing_ = false;
  bool is_refreshing_ = false;
  Clock::time_point next_refresh_{};
  Clock::time_point next_counter_files_{};
  std::string last_complaint_;
  bool is_ready_ = false;
  bool stopped_ = false;
};

}  // namespace spindrift::agent
