// Real engines, one for each host, on the fabric model in virtual time. The same seed gives the
// same run. Time jumps from deadline to deadline, and a burst takes none.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "engine/engine.hpp"
#include "fabric/fabric.hpp"
#include "sim/card.hpp"
#include "sim/heap_pool.hpp"

namespace spindrift::sim {

class World;

struct HostOptions {
  wire::IpAddress address{};  // without one, hosts count up from 192.0.2.1
  std::size_t cores = 1;
  /// Its attachment's addresses are filled in.
  engine::DeviceConfig device{.name = "sim"};
  engine::BufferLimits limits{};
  /// Its port is as a kernel's with UDP offloads: it cuts runs up, and merges frames that arrive.
  bool takes_runs = false;
  /// Further devices on its port, each with a tenancy of one address.
  std::vector<engine::DeviceConfig> tenants{};
};

class Host final : Timer {
 public:
  Host(World& world, HostOptions options);

  engine::Engine& engine() { return *engine_; }
  /// Its own, and from 1 on its tenants'.
  engine::Device& device(std::size_t index = 0) { return *engine_->devices().at(index); }
  /// The first core's.
  engine::DeviceSlice& slice() { return *device().slices().front(); }
  /// In the order in which they were added.
  std::size_t index() const { return static_cast<std::size_t>(id_); }
  const wire::IpAddress& address() const { return options_.address; }

  /// From now on the device's new applications are on a host, behind this card. It lasts until a
  /// restart.
  Card& add_card(std::size_t index = 0);
  Card* card_of(const engine::Device& device);

  /// The engine loses its core for a while. Frames wait for it.
  void pause(Duration length);
  /// The engine starts again knowing nothing. Its applications must have gone first.
  void restart();
  /// Puts a frame on the host's link, as if its engine had sent it.
  void inject(wire::Packet frame);

 private:
  friend class World;

  /// Frames are scattered over the cores' queues by their source ports, as RSS would.
  class Queue final : public net::DriverQueue {
   public:
    explicit Queue(Host& host) : host_(host) {}

    wire::PacketPool& pool() override;
    bool takes_runs() const override { return host_.options_.takes_runs; }
    std::size_t receive(std::span<wire::Packet> frames) override;
    std::size_t transmit(std::span<const wire::Packet> frames) override;

    RingDeque<wire::Packet> arrived;

   private:
    Host& host_;
  };

  void attach(engine::DeviceConfig& device, const wire::IpAddress& address);
  void send(const wire::Packet& frame);
  void scatter(std::size_t most);
  bool poll();
  bool poll_engine();
  Instant next_deadline();
  void on_timer(Instant now) override;

  World& world_;
  HostOptions options_;
  fabric::HostId id_;
  std::deque<net::EmulatedResolver> networks_;  // by device
  std::deque<Queue> queues_;
  std::unique_ptr<engine::Engine> engine_;
  std::map<const engine::Device*, Card> cards_;
  Instant resumes_{};
  bool is_link_full_ = false;
  bool is_roused_ = false;
};

class World final : public net::Clock {
 public:
  World(const fabric::Conditions& conditions, std::uint64_t seed);

  Host& add_host(HostOptions options = {});
  Host& host(std::size_t index) { return *hosts_.at(index); }
  Card* card_of(const engine::Device& device);

  Instant now() override { return now_; }
  Random& random() { return random_; }
  HeapPool& pool() { return pool_; }
  fabric::Fabric& fabric() { return fabric_; }

  /// Sees each frame that an engine sends, and returns false to drop it.
  void set_tap(std::function<bool(const wire::Frame&)> tap) { tap_ = std::move(tap); }

  /// For a test that makes allocations fail: it is called to run each burst and each step of the
  /// fabric. Without it a failure is thrown, since the losses would pass for the simulation's own.
  using Around = std::function<void(const std::function<void()>&)>;
  void set_around_bursts(Around around) { around_bursts_ = std::move(around); }

  /// Runs until `done`, which is asked after every burst and may act as an application does.
  /// Returns false if `limit` passes first.
  bool run_until(const std::function<bool()>& done, Duration limit);
  void run_for(Duration length);

  /// For many hosts on links with a rate. It polls only those that have a frame or a deadline, or
  /// have been roused. It runs until `end`, or until `after_burst` returns true.
  void run_busy_hosts(Instant end, const std::function<bool(const Host&)>& after_burst);
  /// Call after giving a host work.
  void rouse(Host& host);

 private:
  friend class Host;

  void advance_fabric();

  Instant now_{1s};
  Random random_;
  HeapPool pool_;
  fabric::Fabric fabric_;
  std::function<bool(const wire::Frame&)> tap_;
  Around around_bursts_;
  std::uint64_t allocation_failures_ = 0;  // in the hosts' ports
  TimerQueue alarms_;
  RingDeque<Host*> roused_;
  std::vector<std::unique_ptr<Host>> hosts_;
};

}  // namespace spindrift::sim
