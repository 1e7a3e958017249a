#include "sim/world.hpp"

#include <algorithm>
#include <stdexcept>

namespace spindrift::sim {
namespace {

constexpr std::uint32_t first_address = 0xc0000201;
/// On a fabric with no delay, a protocol that loops would otherwise stop time for ever.
constexpr std::uint64_t most_bursts_at_one_instant = 10'000'000;

}  // namespace

Host::Host(World& world, engine::DeviceConfig config, const engine::BufferLimits& limits)
    : world_(world),
      config_(std::move(config)),
      limits_(limits),
      id_(world.fabric_.add_host(config_.address)) {
  restart();
}

void Host::restart() {
  engine::Clock& clock = world_;
  engine_ = std::make_unique<engine::Engine>(clock, world_.pool_, world_.random_.next(), limits_);
  engine_->add_device(config_, *this);
}

void Host::pause(Duration length) { resumes_ = std::max(resumes_, world_.now_ + length); }

void Host::inject(wire::Packet frame) { world_.fabric_.send(id_, std::move(frame), world_.now_); }

std::size_t Host::receive(std::span<wire::Packet> frames) {
  std::size_t count = 0;
  while (count < frames.size() && world_.fabric_.has_arrival(id_)) {
    frames[count++] = world_.fabric_.take_arrival(id_);
  }
  return count;
}

std::size_t Host::transmit(std::span<const wire::Packet> frames) {
  std::size_t count = 0;
  for (; count < frames.size() && world_.fabric_.accepts_at(id_) <= world_.now_; ++count) {
    const wire::Packet& frame = frames[count];
    if (!world_.tap_ || world_.tap_(wire::parse_frame(frame.bytes()).value())) inject(frame);
  }
  return count;
}

bool Host::poll() { return world_.now_ >= resumes_ && engine_->poll(); }

Instant Host::next_deadline() {
  return world_.now_ < resumes_ ? resumes_ : engine_->next_deadline();
}

World::World(const fabric::Conditions& conditions, std::uint64_t seed)
    : random_(seed), fabric_(conditions, pool_, random_.next(), now_) {}

Host& World::add_host(engine::DeviceConfig config, const engine::BufferLimits& limits) {
  if (config.address == wire::IpAddress{}) {
    config.address = wire::IpAddress::v4(first_address + static_cast<std::uint32_t>(hosts_.size()));
  }
  return *hosts_.emplace_back(std::make_unique<Host>(*this, std::move(config), limits));
}

bool World::run_until(const std::function<bool()>& done, Duration limit) {
  const Instant end = now_ + limit;
  for (std::uint64_t bursts = 0; !done(); ++bursts) {
    if (bursts > most_bursts_at_one_instant) throw std::logic_error("time has stopped");
    fabric_.advance(now_);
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

}  // namespace spindrift::sim
