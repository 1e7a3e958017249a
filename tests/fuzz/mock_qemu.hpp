// Stands in for QEMU and its IOMMU towards a vhost-user function, which it runs on the same thread.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "agent/vfio/host_mailbox.hpp"
#include "host/pci/vhost/vhost_function.hpp"
#include "host/pci/vhost/vhost_user.hpp"
#include "os/alarm.hpp"
#include "os/mapping.hpp"
#include "property/draws.hpp"

namespace spindrift::fuzz {

namespace vhost = pci::vhost;

struct Letterbox final : pci::Mailbox::Listener {
  void on_message(std::span<const std::byte> message) override {
    messages.emplace_back(reinterpret_cast<const char*>(message.data()), message.size());
  }
  void on_reset() override {
    ++resets;
    messages.clear();
    when_reset();
  }

  std::vector<std::string> messages;
  int resets = 0;
  std::function<void()> when_reset = [] {};
};

/// A function on a socket of its own, which has an abstract name that Linux chooses.
class MockCard : NonMovable {
 public:
  explicit MockCard(const std::string& dma_device = "") {
    os::Descriptor listener{os::check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")};
    os::check(::bind(listener.get(), address(), sizeof address_.sun_family), "bind");
    os::check(::getsockname(listener.get(), address(), &address_size_), "getsockname");
    os::check(::listen(listener.get(), 8), "listen");
    function = vhost::open_function(std::move(listener), {"test", dma_device});
    function->set_waker([this] { ++wakes; });
  }

  os::Descriptor connect() {
    os::Descriptor socket{os::check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")};
    os::check(::connect(socket.get(), address(), address_size_), "connect");
    return socket;
  }

  /// Serves only while the function says that it has work. Returns whether it had any.
  bool serve() {
    int turns = 0;
    for (; function && os::wait_readable(function->mailbox().events(), 0s); ++turns) {
      property::expect(turns < 10'000, "the function is never idle");
      function->mailbox().serve(heard);
    }
    return turns > 0;
  }

  Letterbox heard;
  int wakes = 0;
  std::unique_ptr<pci::Function> function;

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t address_size_ = sizeof address_;
};

/// Like QEMU, it claims both rights in every update, and invalidates nothing when it stops.
class MockQemu final : public agent::vfio::HostMailbox::Registers {
 public:
  using Layouts = agent::vfio::HostMailbox::Layouts;
  using Request = vhost::Request;
  static constexpr std::uint64_t page = 4096;
  static constexpr std::uint64_t memory_size = 1 << 20;
  static constexpr std::uint64_t own_address = 0x7000'0000'0000;

  explicit MockQemu(MockCard& card) { connect(card); }

  /// A device that was running is started again, on the same queues.
  void connect(MockCard& card) {
    card_ = &card;
    socket = card.connect();
    replies_ = {};
    misses_reader_ = {};
    std::array<int, 2> ends{};
    os::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    miss_socket = os::Descriptor{ends[0]};
    const os::Descriptor theirs{ends[1]};
    send(Request::set_protocol_features, ask(Request::get_protocol_features, nothing));
    send(Request::set_backend_req_fd, nothing, theirs.get());
    send(Request::set_owner, nothing);
    if (is_started_) resume();
  }
  void disconnect() {
    socket = {};
    miss_socket = {};
  }

  // ---- Messages

  void send(Request request, const auto& payload, int descriptor = -1, std::uint32_t flags = 0) {
    vhost::send_value(socket, request, flags, payload, std::span{&descriptor, descriptor >= 0});
  }
  /// Lets the card work, and returns its reply if it has made one.
  std::optional<vhost::Message> reply() {
    card_->serve();
    return replies_.receive(socket);
  }
  vhost::Message await_reply() {
    std::optional message = reply();
    property::expect(message.has_value(), "the card does not reply");
    return std::move(*message);
  }
  std::uint64_t ask(Request request, const auto& payload, int descriptor = -1) {
    send(request, payload, descriptor, vhost::Header::needs_reply);
    return await_reply().template read<std::uint64_t>();
  }

  // ---- The IOMMU

  std::span<std::byte> memory() const { return memory_.bytes(); }
  void map(std::uint64_t address, std::size_t offset, std::size_t size, bool is_writable = true) {
    for (std::size_t done = 0; done < size; done += page)
      pages_[address + done] = {offset + done, is_writable};
  }
  void forget(AddressRange range) {
    pages_.erase(pages_.lower_bound(range.start), pages_.lower_bound(range.end));
  }
  void begin_invalidation(std::uint64_t address, std::uint64_t size) {
    send(Request::iotlb,
         vhost::IotlbMessage{address, size, 0, 0, vhost::IotlbMessage::Type::invalidate}, -1,
         vhost::Header::needs_reply);
  }
  void unmap(AddressRange range) {
    forget(range);
    begin_invalidation(range.start, range.size());
    await_reply();
  }
  void update(std::uint64_t address, std::size_t offset, std::uint64_t size = page) {
    ask(Request::iotlb, vhost::IotlbMessage{address, size, own_address + offset, 3,
                                            vhost::IotlbMessage::Type::update});
  }

  std::optional<vhost::IotlbMessage> take_miss() {
    const std::optional message = miss_socket ? misses_reader_.receive(miss_socket) : std::nullopt;
    if (!message) return {};
    return misses.emplace_back(message->read<vhost::IotlbMessage>());
  }
  void end_miss(bool is_granted) const {
    vhost::send_value(miss_socket, Request::backend_iotlb, vhost::Header::is_reply,
                      std::uint64_t{is_granted ? 0U : 1U});
  }
  void answer(const vhost::IotlbMessage& miss) {
    const auto found = pages_.find(miss.address);
    const bool is_granted = is_started_ && found != pages_.end() &&
                            (miss.rights == vhost::IotlbMessage::read || found->second.is_writable);
    if (is_granted) update(miss.address, found->second.offset);
    end_miss(is_granted);
  }
  /// Lets the card work, and answers its misses, until neither has more to do.
  void run() {
    for (;;) {
      card_->serve();
      const std::optional miss = take_miss();
      if (!miss) return;
      answer(*miss);
    }
  }

  // ---- The device

  os::Descriptor interrupt() const { return os::duplicate(call_.get()); }
  void ring_doorbell() const { os::ring(kicks_[pci::virtio::to_host]); }
  void notify() override { os::ring(kicks_[pci::virtio::to_card]); }
  void await_card() override { ++awaits; }

  void start(const Layouts& queues) override {
    layouts = queues;
    bases_ = {};
    resume();
  }
  void resume() {
    is_started_ = true;
    if (!socket) return;
    send(Request::set_features, features);
    if (!inflight_file_) {
      send(Request::get_inflight_fd, vhost::Inflight{});
      inflight_file_ = await_reply().take_descriptor();
      inflight_ = os::Mapping::of_socket(inflight_file_.get(), page);
    }
    send(Request::set_inflight_fd, vhost::Inflight{}, inflight_file_.get());
    send_memory_table(memory_file.get());
    for (std::uint32_t index = 0; index < layouts.size(); ++index) {
      const pci::virtio::QueueLayout& queue = layouts[index];
      if (queue.descriptors == 0) continue;
      send(Request::set_vring_call, std::uint64_t{index}, call_.get());
      send(Request::set_vring_num, vhost::VringState{index, queue.size});
      send(Request::set_vring_base, vhost::VringState{index, bases_[index]});
      send(Request::set_vring_addr,
           vhost::VringAddresses{index, 0, queue.descriptors, queue.used, queue.available, 0});
      send(Request::set_vring_kick, std::uint64_t{index}, kicks_[index].get());
    }
    for (const std::uint32_t index : {0, 1})
      send(Request::set_vring_enable, vhost::VringState{index, 1});
  }
  void pause() {
    if (!std::exchange(is_started_, false) || !socket) return;
    for (const std::uint32_t index : {0, 1})
      send(Request::set_vring_enable, vhost::VringState{index, 0});
    for (const std::uint32_t index : {0, 1})
      bases_[index] = static_cast<std::uint32_t>(
          ask(Request::get_vring_base, vhost::VringState{index, 0}) >> 32);
  }
  void reset() override {
    pause();
    inflight_ = {};
    inflight_file_ = {};
  }
  bool is_started() const { return is_started_; }

  void send_memory_table(int file) {
    const struct {
      std::uint64_t count = 1;
      vhost::MemoryRegion region{0, memory_size, own_address, 0};
    } table;
    ask(Request::set_mem_table, table, file);
  }

  std::uint64_t features =
      vhost::has_protocol_features | pci::virtio::version_1 | pci::virtio::access_platform;
  os::Descriptor memory_file = os::create_shared_memory("guest", memory_size);
  os::Descriptor socket;
  os::Descriptor miss_socket;
  Layouts layouts;
  std::vector<vhost::IotlbMessage> misses;
  int awaits = 0;

 private:
  static constexpr std::uint64_t nothing = 0;
  struct Page {
    std::size_t offset;
    bool is_writable;
  };

  MockCard* card_ = nullptr;
  vhost::MessageReader replies_;
  vhost::MessageReader misses_reader_;
  os::Mapping memory_ = os::Mapping::shared(memory_file);
  std::map<std::uint64_t, Page> pages_;
  os::Descriptor call_ = os::create_alarm();
  std::array<os::Descriptor, 2> kicks_{os::create_alarm(), os::create_alarm()};
  std::array<std::uint32_t, 2> bases_{};
  os::Descriptor inflight_file_;
  os::Mapping inflight_;
  bool is_started_ = false;
};

/// The agent's own mailbox on that device. Its rings are at the start of the guest's memory.
struct MockGuest {
  using HostMailbox = agent::vfio::HostMailbox;
  static constexpr std::uint64_t rings = 1ULL << 30;
  /// Memory from this offset on is free, and tests map it at `window`.
  static constexpr std::size_t spare = 512 << 10;
  static constexpr std::uint64_t window = 1ULL << 47;

  explicit MockGuest(MockCard& card) : qemu(card) { qemu.map(rings, 0, HostMailbox::memory_size); }

  void start_agent(Duration look_period = 1h) {
    agent.emplace(qemu, qemu.memory().first(HostMailbox::memory_size), rings, qemu.interrupt(),
                  look_period);
    run();
  }
  void run() {
    for (qemu.run(); agent && os::wait_readable(agent->events(), 0s); qemu.run())
      agent->serve(heard);
  }

  MockQemu qemu;
  std::optional<HostMailbox> agent;
  Letterbox heard;
};

}  // namespace spindrift::fuzz
