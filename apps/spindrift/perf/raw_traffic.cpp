// The ceiling: a channel's WRITE frames, with one copy and one ICRC at each end and no transport.
// Nothing is acknowledged, kept or resent, so what counts is what arrives.
#include <algorithm>

#include "perf/pattern.hpp"
#include "perf/traffic.hpp"
#include "transport/attributes.hpp"
#include "wire/channel_header.hpp"

namespace spindrift::app::perf {
namespace {

using transport::Copy;

/// Direct copies are quickest while their bytes are still in the first cache, and a system call
/// when it has many.
constexpr std::size_t direct_burst = 4;
constexpr std::size_t longest_burst = 64;
constexpr std::size_t paths = 64;

class RawCore : Pinned {
 public:
  RawCore(const Plan& plan, CoreIndex index, const Card& peer)
      : plan_(plan),
        port_(*plan.link.ports[index]),
        memory_(plan.reach_memory()),
        size_(plan.settings.size()),
        mtu_(transport::mtu_bytes(plan.settings.lab.mtu)),
        burst_(plan.settings.copies_by_system_call || size_ < mtu_ ? longest_burst : direct_burst),
        peer_core_(static_cast<CoreIndex>(index % peer.cores)),
        epoch_{static_cast<std::uint32_t>(plan.seed)},
        route_({.destination_mac = plan.link.next_hop.value_or(peer.mac),
                .source_mac = plan.link.mac,
                .source = plan.link.address,
                .destination = peer.address(),
                .traffic_class = wire::ecn_capable},
               port_.checksum()) {
    Pattern{plan.seed, 0, 0}.fill(source_.bytes());
  }

  bool send() {
    if (outgoing_.empty()) {
      for (std::size_t built = 0; built < longest_burst / 4; built += burst_) build();
    }
    const std::size_t taken = port_.transmit(outgoing_);
    outgoing_.erase(outgoing_.begin(), outgoing_.begin() + static_cast<std::ptrdiff_t>(taken));
    return taken > 0;
  }

  bool receive(Tally& tally) {
    const auto frames = std::span{incoming_}.first(port_.receive(incoming_));
    for (const wire::Packet& frame : frames) {
      accept(frame, tally);
      if (copies_.size() == burst_) store(tally);
    }
    store(tally);
    for (wire::Packet& frame : frames) frame = {};
    return !frames.empty();
  }

 private:
  void build() {
    const std::size_t first = outgoing_.size();
    while (copies_.size() < burst_) {
      wire::Packet packet = port_.pool().allocate();
      if (!packet) break;
      const std::uint32_t size = std::min(size_ - offset_, mtu_);
      const wire::Position position{offset_ == 0, offset_ + size == size_};
      copies_.push_back(Copy::fetch(source_.address() + offset_, packet, size));
      wire::wrap_payload(
          packet,
          {.bth = {.opcode = wire::opcode_for(wire::Operation::write, position)}, .length = size_});
      wire::make_room_for_channel_header(packet);
      // With no state at the receiver, the sequence number has to say where the payload goes.
      wire::write_channel_header({.epoch = epoch_, .sequence = wire::ChannelSerial{offset_}},
                                 packet.data());
      outgoing_.push_back(std::move(packet));
      offset_ = position.last ? 0 : offset_ + size;
    }
    copy();
    copies_.clear();
    for (wire::Packet& packet : std::span{outgoing_}.subspan(first)) {
      route_.seal(packet, wire::source_port_for(peer_core_, ++sent_ % paths));
    }
  }

  void accept(const wire::Packet& buffer, Tally& tally) {
    const auto frame = wire::parse_frame(buffer.bytes());
    if (!frame || !frame->has_valid_icrc()) return;
    const auto packet = wire::parse_channel_packet(frame->body);
    if (!packet || packet->header.epoch != epoch_) return;
    const auto segment = wire::unwrap_rc(*packet);
    const std::uint64_t offset = packet->header.sequence.value();
    if (!segment || offset + segment->payload.size() > size_) return;
    copies_.push_back(Copy::store(target_.address() + offset, segment->payload));
    ++tally.packets;
    tally.messages += segment->info().position.last ? 1 : 0;
    tally.bytes += segment->payload.size();
    tally.line_bytes += buffer.size() + wire::ethernet_framing;
    if (plan_.settings.checks_data) store(tally);  // before a later one overwrites it
  }

  void store(Tally& tally) {
    copy();
    if (plan_.settings.checks_data) {
      for (const Copy& each : copies_) check(each.address - target_.address(), each.length, tally);
    }
    copies_.clear();
  }

  void copy() {
    if (memory_->copy(copies_).finished < copies_.size()) throw std::runtime_error("a copy failed");
  }

  void check(std::size_t offset, std::size_t size, Tally& tally) {
    const auto stored = target_.bytes().subspan(offset, size);
    if (!std::ranges::equal(stored, source_.bytes().subspan(offset, size))) {
      throw std::runtime_error(fmt::format("wrong data in the packet for offset {}", offset));
    }
    std::ranges::fill(stored, 0);
    tally.checked_bytes += size;
  }

  const Plan& plan_;
  engine::Port& port_;
  std::unique_ptr<memory::AddressSpace> memory_;
  std::uint32_t size_;
  std::uint32_t mtu_;
  std::size_t burst_;
  CoreIndex peer_core_;
  wire::Epoch epoch_;
  wire::FrameTemplate route_;
  Buffers source_{size_};
  Buffers target_{size_};
  std::uint32_t offset_ = 0;
  std::uint64_t sent_ = 0;
  std::vector<Copy> copies_;
  std::vector<wire::Packet> outgoing_;
  std::array<wire::Packet, longest_burst> incoming_;
};

class RawTraffic final : public Traffic {
 public:
  RawTraffic(const Plan& plan, std::span<engine::Clock* const> clocks, const Link& link)
      : plan_(plan), clocks_(clocks), link_(link) {}

  void connect(const Card& peer) override {
    for (std::size_t index = 0; index < clocks_.size(); ++index) {
      cores_.push_back(std::make_unique<RawCore>(plan_, static_cast<CoreIndex>(index), peer));
    }
  }

  Burst burst(CoreIndex core, Tally& tally) override {
    bool worked = cores_[core]->receive(tally);
    if (plan_.initiates() && !link_.is_backed_up(core)) worked |= cores_[core]->send();
    return {worked, clocks_[core]->now()};
  }

 private:
  const Plan& plan_;
  std::span<engine::Clock* const> clocks_;
  const Link& link_;
  std::vector<std::unique_ptr<RawCore>> cores_;
};

}  // namespace

std::unique_ptr<Traffic> create_raw_traffic(const Plan& plan,
                                            std::span<engine::Clock* const> clocks,
                                            const Link& link) {
  return std::make_unique<RawTraffic>(plan, clocks, link);
}

}  // namespace spindrift::app::perf
