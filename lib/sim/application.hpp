// A simulated verbs application has one context with one protection domain, on the real rings. The
// applications of a host share one XRC domain.
#pragma once

#include <infiniband/verbs.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/connecting.hpp"
#include "client/objects.hpp"
#include "sim/context.hpp"
#include "sim/memory.hpp"
#include "sim/world.hpp"

namespace spindrift::sim {

using client::ConnectionOptions;

class Application;

class Completions : NonMovable {
 public:
  Completions(Application& application, std::uint32_t entries);
  ~Completions();

  abi::Handle handle() const { return cq_.handle(); }
  std::optional<ibv_wc> poll();
  void arm() { cq_.poller().arm(false); }
  void resize(std::uint32_t entries);

 private:
  Application& application_;
  client::CompletionQueue cq_;
};

struct QueuePairOptions {
  ibv_qp_type type = IBV_QPT_RC;
  std::uint32_t depth = 128;
  Completions* completions = nullptr;  // Without it, each direction has its own.
};

class Application final : engine::EventSink {
 public:
  static constexpr unsigned any_access = ConnectionOptions{}.access | IBV_ACCESS_LOCAL_WRITE;

  /// This is an SRQ in the XRC domain, with a completion queue of its own.
  class XrcQueue : NonMovable {
   public:
    XrcQueue(Application& application, std::uint32_t depth);
    ~XrcQueue();

    std::uint32_t number() const { return srq_.number(); }
    int post(ibv_recv_wr request) { return srq_.post(&request); }
    std::optional<ibv_wc> poll() { return completions_.poll(); }
    void resize(std::uint32_t depth) {
      srq_.modify(application_.context_, {depth, 0, 0}, IBV_SRQ_MAX_WR);
    }

   private:
    Application& application_;
    Completions completions_;
    client::Srq srq_;
  };

  class QueuePair : NonMovable {
   public:
    explicit QueuePair(Application& application, const QueuePairOptions& options = {});
    ~QueuePair();

    std::uint32_t number() const { return qp_.created().number; }
    const wire::IpAddress& address() const { return application_.address_; }
    ibv_qp_state state() const;
    /// Takes it from RESET to RTS.
    void connect(const wire::IpAddress& peer, std::uint32_t peer_number,
                 const ConnectionOptions& options);
    void move_to(ibv_qp_state state);
    // These are for SRD and UD.
    bool is_addressed() const { return abi::is_addressed(qp_.type()); }
    void make_ready(const ConnectionOptions& options = {}) { connect({}, 0, options); }
    abi::SendEntry::Datagram as_destination() const {
      return client::destination_of({address().bytes, number()});
    }

    /// These return an errno.
    int post(ibv_send_wr request) { return qp_.post(&request); }
    int post_to(const abi::SendEntry::Datagram& destination, ibv_send_wr request) {
      return qp_.post_to(destination, &request);
    }
    int post(ibv_recv_wr request) { return qp_.post(&request); }
    std::optional<ibv_wc> poll_send() { return send_completions_->poll(); }
    std::optional<ibv_wc> poll_receive() { return receive_completions_->poll(); }

   private:
    Application& application_;
    client::QueuePair qp_;
    std::optional<Completions> send_completions_;
    std::optional<Completions> receive_completions_;
  };

  Application(World& world, engine::Device& device, MemoryBehaviour behaviour = {});
  Application(World& world, Host& host, MemoryBehaviour behaviour = {})
      : Application(world, host.device(), std::move(behaviour)) {}

  /// Returns the key. Requests name the memory by its own addresses.
  std::uint32_t register_memory(std::span<std::uint8_t> bytes, unsigned access = any_access);
  std::uint32_t register_memory(std::uint64_t address, std::uint64_t size,
                                unsigned access = any_access);
  /// Registers memory with a page map, as the provider does.
  std::uint32_t register_pages(std::span<std::uint8_t> bytes);
  /// The provider does this around an munmap of part of such a region. No byte changes.
  void begin_unmapping(std::uint32_t key, AddressRange range);
  void end_unmapping(std::uint32_t key, AddressRange range, bool has_left);
  void deregister(std::uint32_t key) { context_.call(abi::DeregisterRegion{key}); }
  ibv_mw create_window(ibv_mw_type type);
  /// Returns its doorbells, and then each of its rings.
  std::vector<std::span<std::byte>> arenas() { return context_.arenas().all(); }
  Context& context() { return context_; }
  MemoryBehaviour& memory() { return behaviour_; }
  const std::vector<ibv_event_type>& events() const { return events_; }
  std::size_t completion_events() const { return completion_events_; }

 private:
  friend class Completions;

  void on_completion_event(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override {
    ++completion_events_;
  }
  void on_async_event(ibv_event_type type, std::uint64_t /*cookie*/) override {
    events_.push_back(type);
  }
  abi::Destroyed recall(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override { return {}; }

  wire::IpAddress address_;
  MemoryBehaviour behaviour_;
  std::vector<ibv_event_type> events_;
  std::size_t completion_events_ = 0;
  Context context_;
  abi::Handle pd_;
  abi::Handle xrcd_;
  std::optional<client::Arenas::Block> gate_;
  std::map<std::uint32_t, abi::PageMap> page_maps_;
  std::map<std::uint32_t, std::uint64_t> io_addresses_;  // These are by key, behind a card.
};

void connect(Application::QueuePair& a, Application::QueuePair& b,
             const ConnectionOptions& options = {});

}  // namespace spindrift::sim
