// A card with one tenant, whose host is this process. Only the function and the port are stand-ins.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "abi/mailbox.hpp"
#include "host/pci/courier.hpp"
#include "host/pci/relay.hpp"
#include "os/alarm.hpp"
#include "os/scratch_directory.hpp"
#include "sim/heap_pool.hpp"

namespace spindrift::fuzz {

/// Each end may have a thread of its own.
class MailboxPair : NonMovable {
 public:
  static constexpr std::size_t capacity = 8;

  pci::Mailbox& card() { return ends_[0]; }
  pci::Mailbox& host() { return ends_[1]; }
  /// Both ends are told. Until a reset that connects them, neither can send.
  void reset(bool is_connected = true);

 private:
  struct End final : pci::Mailbox {
    End(MailboxPair& whole, std::size_t other_end) : pair(whole), other(other_end) {}

    const os::Descriptor& events() const override { return alarm; }
    void serve(Listener& listener) override;
    bool send(std::span<const std::byte> message) override;

    MailboxPair& pair;
    std::size_t other;
    os::Descriptor alarm = os::create_alarm();
    std::deque<std::vector<std::byte>> inbox;
    bool is_reset = false;
  };

  std::mutex mutex_;
  bool is_connected_ = true;
  std::array<End, 2> ends_{End{*this, 1}, End{*this, 0}};
};

/// It reaches the parts of this process that have been mapped, and nothing else.
class MappedMemory final : public memory::CopyEngine {
 public:
  void map(std::uint64_t io_address, std::span<std::byte> bytes, bool is_writable);
  void unmap(AddressRange io_addresses);
  bool has_any_in(AddressRange io_addresses) const;

  Verdict submit(const memory::Transfer& transfer) override;
  Ended poll() override { return {std::exchange(made_, 0)}; }
  void abort() override {}

  std::atomic<bool> is_stuck = false;  // It puts every transfer off.

 private:
  struct Mapping {
    std::span<std::byte> bytes;
    bool is_writable;
  };

  mutable std::mutex mutex_;
  std::map<std::uint64_t, Mapping> mappings_;
  std::size_t made_ = 0;
};

/// Speaks to the card in place of an agent.
class RawHost final : pci::Mailbox::Listener {
 public:
  struct Message {
    abi::mailbox::Header header;
    std::string body;
  };

  explicit RawHost(pci::Mailbox& mailbox) : mailbox_(mailbox) {}

  bool send(const abi::mailbox::Header& header, std::span<const std::byte> body = {});
  void receive() { mailbox_.serve(*this); }

  std::deque<Message> received;

 private:
  void on_message(std::span<const std::byte> message) override;
  void on_reset() override { received.clear(); }

  pci::Mailbox& mailbox_;
};

class ServedHost final : net::DriverQueue, net::RouteResolver {
 public:
  enum class Threads : std::uint8_t { one, as_in_a_daemon };

  static constexpr const char* tenant_name = "blue";
  static wire::IpAddress tenant_address() { return wire::IpAddress::v4(0x0a000002); }

  explicit ServedHost(Threads threads = Threads::one);

  /// Lets each part of the card do some work.
  void turn();
  /// This is the host's ring for a sleeping engine.
  void kick() const { waker_(); }
  engine::Device& tenant() const { return *tenant_; }
  control::Server& server() { return *server_; }
  /// The tenant's programs on the card itself connect there.
  std::filesystem::path tenants_directory() const { return tenants_directory_.path(); }
  bool has_imported(AddressRange range) const;
  /// Returns whether the tenant has no session, channel or object.
  bool is_empty() const;

  MailboxPair mailboxes;
  MappedMemory memory;

 private:
  class Function;

  wire::PacketPool& pool() override { return pool_; }
  std::size_t receive(std::span<wire::Packet> /*frames*/) override { return 0; }
  std::size_t transmit(std::span<const wire::Packet> frames) override { return frames.size(); }
  std::optional<wire::LocalAddress> source_for(const wire::IpAddress& peer,
                                               std::uint32_t scope) override;
  bool has_route(const wire::AddressPair& ends) override { return ends.peer.is_v4(); }
  std::optional<net::NextHop> find_next_hop(const wire::AddressPair& ends) override;

  sim::HeapPool pool_;
  runtime::CoreRuntime runtime_{1};
  os::ScratchDirectory directory_;
  os::ScratchDirectory tenants_directory_;
  engine::Device* tenant_ = nullptr;
  std::optional<monitor::CounterBoard> board_;
  std::optional<control::Server> server_;
  std::function<void()> waker_;
  mutable std::mutex imports_mutex_;
  std::vector<AddressRange> imports_;
  std::optional<runtime::CoreRuntime::Threads> cores_;
  // It has one of these two.
  std::optional<pci::Courier> courier_;
  std::optional<pci::Relay> relay_;
};

}  // namespace spindrift::fuzz
