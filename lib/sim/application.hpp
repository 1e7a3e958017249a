// A simulated verbs application: one context with one protection domain, on the real rings. The
// applications of a host share one XRC domain.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/queues.hpp"
#include "engine/connecting.hpp"
#include "sim/memory.hpp"
#include "sim/world.hpp"

namespace spindrift::sim {

using engine::ConnectionOptions;

class Application;

class Completions : NonMovable {
 public:
  Completions(Application& application, std::uint32_t entries);
  ~Completions();

  abi::Handle handle() const { return handle_; }
  std::optional<ibv_wc> poll();

 private:
  Application& application_;
  abi::Place ring_;
  client::CompletionPoller poller_;
  abi::Handle handle_;
};

struct QueuePairOptions {
  ibv_qp_type type = IBV_QPT_RC;
  std::uint32_t depth = 128;
  Completions* completions = nullptr;  // for both directions; otherwise each has its own
};

class Application final : engine::EventSink {
 public:
  static constexpr unsigned any_access = ConnectionOptions{}.access | IBV_ACCESS_LOCAL_WRITE;

  /// A receive queue in the XRC domain, with a completion queue of its own.
  class XrcQueue : NonMovable {
   public:
    XrcQueue(Application& application, std::uint32_t depth);
    ~XrcQueue();

    std::uint32_t number() const { return created_.number; }
    int post(ibv_recv_wr request) { return receives_.post(&request, nullptr).error; }
    std::optional<ibv_wc> poll() { return completions_.poll(); }

   private:
    Application& application_;
    Completions completions_;
    abi::Place ring_;
    abi::CreateSrq::Reply created_;
    client::ReceiveQueue receives_;
  };

  class QueuePair : NonMovable {
   public:
    explicit QueuePair(Application& application, const QueuePairOptions& options = {});
    ~QueuePair();

    std::uint32_t number() const { return created_.number; }
    const wire::IpAddress& address() const { return application_.address_; }
    ibv_qp_state state() const;
    /// From RESET to RTS.
    void connect(const wire::IpAddress& peer, std::uint32_t peer_number,
                 const ConnectionOptions& options);
    void move_to(ibv_qp_state state);
    // For SRD.
    bool is_srd() const { return request_.type == abi::srd_type; }
    void make_ready(const ConnectionOptions& options = {}) { connect({}, 0, options); }
    abi::SendEntry::Datagram as_destination() const {
      return engine::destination_of({address(), number()});
    }

    /// These return an errno.
    int post(ibv_send_wr request);
    int post_to(const abi::SendEntry::Datagram& destination, ibv_send_wr request);
    int post(ibv_recv_wr request);
    std::optional<ibv_wc> poll_send() { return send_completions_->poll(); }
    std::optional<ibv_wc> poll_receive() { return receive_completions_->poll(); }

   private:
    int finish(client::Posted posted);

    Application& application_;
    std::optional<Completions> send_completions_;
    std::optional<Completions> receive_completions_;
    abi::CreateQueuePair request_;
    client::SendQueue sends_;
    client::ReceiveQueue receives_;
    abi::CreateQueuePair::Reply created_;
  };

  Application(World& world, engine::Device& device, MemoryBehaviour behaviour = {});
  Application(World& world, Host& host, MemoryBehaviour behaviour = {})
      : Application(world, host.device(), std::move(behaviour)) {}

  /// Returns the key. Requests name the memory by its own addresses.
  std::uint32_t register_memory(std::span<std::uint8_t> bytes, unsigned access = any_access);
  std::uint32_t register_memory(std::uint64_t address, std::uint64_t size,
                                unsigned access = any_access);
  /// As register_memory(), with a page map as the provider keeps one.
  std::uint32_t register_pages(std::span<std::uint8_t> bytes);
  /// As the provider does around an munmap of part of such a region. No byte changes.
  void begin_unmapping(std::uint32_t key, AddressRange range);
  void end_unmapping(std::uint32_t key, AddressRange range, bool has_left);
  void deregister(std::uint32_t key) { session_.handle(abi::DeregisterRegion{key}); }
  ibv_mw create_window(ibv_mw_type type);
  /// Its doorbells, and then each of its rings.
  std::vector<std::span<std::byte>> arenas();
  MemoryBehaviour& memory() { return behaviour_; }
  const std::vector<ibv_event_type>& events() const { return events_; }

 private:
  friend class Completions;

  struct alignas(abi::cache_line) Line {
    std::array<std::byte, abi::cache_line> bytes{};
  };

  void on_completion_event(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override {}
  void on_async_event(ibv_event_type type, std::uint64_t /*cookie*/) override {
    events_.push_back(type);
  }
  abi::Destroyed recall(abi::Handle /*channel*/, std::uint64_t /*cookie*/) override { return {}; }

  std::span<std::byte> new_arena(std::size_t size);
  /// Each ring has an arena to itself, so that a sanitizer sees any overrun.
  abi::Place place(abi::RingShape shape, std::size_t count = 1);
  std::byte* memory_at(const abi::Place& place) { return arenas_[place.arena][0].bytes.data(); }

  wire::IpAddress address_;
  std::size_t cores_;
  MemoryBehaviour behaviour_;
  std::vector<ibv_event_type> events_;
  std::vector<std::vector<Line>> arenas_;
  engine::Session session_;
  abi::Handle pd_;
  abi::Handle xrcd_;
  std::optional<abi::Place> gate_;
  std::map<std::uint32_t, abi::PageMap> page_maps_;
};

void connect(Application::QueuePair& a, Application::QueuePair& b,
             const ConnectionOptions& options = {});

}  // namespace spindrift::sim
