#include "sim/world.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/allocation.hpp"
#include "sim/offloads.hpp"

namespace spindrift::sim {
namespace {

constexpr std::uint32_t first_address = 0xc0000201;
/// On a fabric with no delay, a protocol that loops would otherwise stop time for ever.
constexpr std::uint64_t max_bursts_at_one_instant = 10'000'000;

}  // namespace

Host::Host(World& world, HostOptions options)
    : Timer(world.alarms_),
      world_(world),
      options_(std::move(options)),
      id_(world.fabric_.add_host(address())) {
  attach(options_.device, address());
  for (engine::DeviceConfig& tenant : options_.tenants)
    attach(tenant, tenant.tenancy.value().addresses.at(0));
  while (queues_.size() < options_.cores) queues_.emplace_back(*this);
  restart();
}

void Host::attach(engine::DeviceConfig& device, const wire::IpAddress& address) {
  const net::LinkState emulated = net::LinkState::emulated(address);
  device.link_state.mac = emulated.mac;
  device.link_state.addresses = emulated.addresses;
  networks_.emplace_back(address, [](const wire::IpAddress& /*any*/) { return true; });
  world_.fabric_.add_address(id_, address);
}

Card& Host::add_card(std::size_t index) {
  engine::Device& served = device(index);
  return cards_.try_emplace(&served, *engine_, served, world_.random_).first->second;
}

Card* Host::card_of(const engine::Device& device) {
  const auto found = cards_.find(&device);
  return found != cards_.end() ? &found->second : nullptr;
}

void Host::restart() {
  cards_.clear();
  const std::vector<net::Clock*> clocks(queues_.size(), &world_);
  std::vector<net::DriverQueue*> ports;
  ports.reserve(queues_.size());
  for (Queue& queue : queues_) ports.push_back(&queue);
  engine_ = std::make_unique<engine::Engine>(clocks, world_.random_.next(), options_.limits);
  auto network = networks_.begin();
  engine::Device& own = engine_->add_device(options_.device, *network, ports);
  for (const engine::DeviceConfig& tenant : options_.tenants)
    engine_->add_tenant(tenant, *++network, own);
}

void Host::pause(Duration length) { resumes_ = std::max(resumes_, world_.now_ + length); }

void Host::inject(wire::Packet frame) { world_.fabric_.send(id_, std::move(frame), world_.now_); }

void Host::send(const wire::Packet& frame) {
  if (!world_.tap_ || world_.tap_(wire::parse_frame(frame.bytes()).value())) inject(frame);
}

void Host::scatter(std::size_t most) {
  for (std::size_t count = 0; count < most && world_.fabric_.has_arrival(id_); ++count) {
    wire::Packet frame = world_.fabric_.take_arrival(id_);
    const auto parsed = queues_.size() > 1 ? wire::parse_frame(frame.bytes()) : std::nullopt;
    const std::uint64_t hash = parsed ? mix_bits(parsed->envelope.source_port) : 0;
    RingDeque<wire::Packet>& arrived = queues_[hash % queues_.size()].arrived;
    if (make_room(arrived, 1, world_.allocation_failures_)) arrived.push_back(std::move(frame));
  }
}

wire::PacketPool& Host::Queue::pool() { return host_.world_.pool_; }

std::size_t Host::Queue::receive(std::span<wire::Packet> frames) {
  host_.scatter(frames.size());
  std::size_t count = 0;
  while (count < frames.size() && !arrived.empty()) {
    World& world = host_.world_;
    frames[count++] =
        takes_runs() ? merge_arrivals(arrived, world.pool_, world.random_) : arrived.pop_front();
  }
  return count;
}

std::size_t Host::Queue::transmit(std::span<const wire::Packet> frames) {
  World& world = host_.world_;
  std::size_t count = 0;
  for (; count < frames.size() && world.fabric_.accepts_at(host_.id_) <= world.now_; ++count) {
    try_allocating(world.allocation_failures_, [&] {
      if (frames[count].stride() == 0) return host_.send(frames[count]);
      for (const wire::Packet& frame : cut_up(frames[count], world.pool_)) host_.send(frame);
    });
  }
  host_.is_link_full_ = count < frames.size();
  return count;
}

bool Host::poll_engine() {
  bool worked = false;
  if (world_.around_bursts_) {
    world_.around_bursts_([&] { worked = engine_->poll(); });
    return worked;
  }
  worked = engine_->poll();
  if (engine_->has_lacked_memory() || world_.allocation_failures_ > 0 ||
      world_.fabric_.counters().allocation_failures > 0)
    throw std::bad_alloc{};
  return worked;
}

bool Host::poll() {
  const auto has_arrivals = [](const Queue& queue) { return !queue.arrived.empty(); };
  for (auto& [device, card] : cards_) card.serve();
  return world_.now_ >= resumes_ && (poll_engine() || std::ranges::any_of(queues_, has_arrivals));
}

Instant Host::next_deadline() {
  for (auto& [device, card] : cards_) card.serve();
  return world_.now_ < resumes_ ? resumes_ : engine_->next_deadline();
}

void Host::on_timer(Instant /*now*/) { world_.rouse(*this); }

World::World(const fabric::Conditions& conditions, std::uint64_t seed)
    : random_(seed), fabric_(conditions, pool_, random_.next(), now_) {
  fabric_.set_watcher([this](fabric::HostId id) { rouse(host(static_cast<std::size_t>(id))); });
}

Host& World::add_host(HostOptions options) {
  if (options.address == wire::IpAddress{}) {
    options.address =
        wire::IpAddress::v4(first_address + static_cast<std::uint32_t>(hosts_.size()));
  }
  roused_.reserve(hosts_.size() + 1);  // the fabric rouses hosts, and must not fail
  return *hosts_.emplace_back(std::make_unique<Host>(*this, std::move(options)));
}

Card* World::card_of(const engine::Device& device) {
  for (const auto& host : hosts_) {
    if (Card* card = host->card_of(device)) return card;
  }
  return nullptr;
}

void World::advance_fabric() {
  if (!around_bursts_) return fabric_.advance(now_);
  around_bursts_([this] { fabric_.advance(now_); });
}

bool World::run_until(const std::function<bool()>& done, Duration limit) {
  const Instant end = now_ + limit;
  for (std::uint64_t bursts = 0; !done(); ++bursts) {
    if (bursts > max_bursts_at_one_instant) throw std::logic_error("time has stopped");
    advance_fabric();
    bool worked = false;
    for (const auto& host : hosts_) worked |= host->poll();
    if (worked) continue;
    if (now_ >= end) return false;

    Instant next = std::min(end, fabric_.next_deadline());
    for (const auto& host : hosts_) next = std::min(next, host->next_deadline());
    if (next > now_) bursts = 0;
    now_ = std::max(now_, next);
  }
  return true;
}

void World::run_for(Duration length) {
  run_until([] { return false; }, length);
}

void World::rouse(Host& host) {
  if (!std::exchange(host.is_roused_, true)) roused_.push_back(&host);
}

void World::run_busy_hosts(Instant end, const std::function<bool(const Host&)>& after_burst) {
  for (;;) {
    advance_fabric();
    alarms_.fire(now_);
    while (!roused_.empty()) {
      Host& host = *roused_.pop_front();
      host.is_roused_ = false;
      if (host.poll()) {
        rouse(host);
        if (after_burst(host)) return;
      } else {
        host.wake_by(std::min(host.next_deadline(),
                              host.is_link_full_ ? fabric_.accepts_at(host.id_) : never));
      }
    }
    if (now_ >= end) return;
    now_ = std::max(now_, std::min({end, fabric_.next_deadline(), alarms_.next_deadline()}));
  }
}

}  // namespace spindrift::sim
