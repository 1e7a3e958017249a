// This mode measures the ceiling: a channel's runs of WRITEs, with one copy and one ICRC at each
// end and no transport. Nothing is acknowledged, kept or resent, so what counts is what arrives.
#include <algorithm>
#include <bit>

#include "perf/pattern.hpp"
#include "perf/traffic.hpp"
#include "transport/attributes.hpp"
#include "wire/run_builder.hpp"

namespace spindrift::perf {
namespace {

using transport::Copy;

/// Direct copies are quickest while their bytes are still in the first cache, and a system call
/// when it has many.
constexpr std::size_t direct_burst = 16 << 10;
constexpr std::size_t burst_by_system_call = 256 << 10;
constexpr std::size_t max_burst = 64;  // in frames
constexpr std::size_t paths = 64;

class RawCore : NonMovable {
 public:
  RawCore(const Plan& plan, CoreIndex index, const PeerInfo& peer)
      : plan_(plan),
        port_(*plan.port.ports[index]),
        memory_(plan.reach_memory()),
        size_(plan.settings.size()),
        mtu_(transport::mtu_bytes(plan.settings.lab.mtu)),
        mtu_log_(static_cast<unsigned>(std::countr_zero(mtu_))),
        burst_(plan.settings.copies_by_system_call ? burst_by_system_call : direct_burst),
        peer_core_(static_cast<CoreIndex>(index % peer.cores)),
        epoch_{static_cast<std::uint32_t>(plan.seed)},
        route_({.destination_mac = plan.port.next_hop.value_or(peer.mac),
                .source_mac = plan.port.mac,
                .source = plan.port.address,
                .destination = peer.address(),
                .traffic_class = wire::ecn_capable},
               port_.checksum()) {
    Pattern{plan.seed, 0, 0}.fill(source_.bytes());
  }

  bool send() {
    if (outgoing_.empty()) {
      while (outgoing_.size() < max_burst / 4 && build()) {
      }
    }
    const std::size_t taken = port_.transmit(outgoing_);
    outgoing_.erase(outgoing_.begin(), outgoing_.begin() + static_cast<std::ptrdiff_t>(taken));
    return taken > 0;
  }

  bool receive(Tally& tally) {
    const auto frames = std::span{incoming_}.first(port_.receive(incoming_));
    for (const wire::Packet& frame : frames) {
      accept(frame, tally);
      if (unstored_ >= burst_) store(tally);
    }
    store(tally);
    for (wire::Packet& frame : frames) frame = {};
    return !frames.empty();
  }

 private:
  /// Returns false if there is no buffer.
  bool build() {
    const std::size_t stride = mtu_ + wire::max_ip_overhead - route_.ip_overhead();
    run_.open(port_.pool(), {stride + wire::icrc_size, wire::max_run_packets});
    for (std::size_t built = 0; built < burst_;) {
      const std::size_t wanted = std::min<std::size_t>(size_ - offset_, burst_);
      const std::int64_t room = run_.reserve(wanted);
      if (room < static_cast<std::int64_t>(std::min<std::size_t>(wanted, mtu_))) break;
      const bool is_last = room == size_ - offset_;
      const std::uint32_t size = static_cast<std::uint32_t>(room) & (is_last ? ~0U : -mtu_);
      // With no state at the receiver, the PSN has to say where the payload goes.
      const wire::Headers headers{
          .bth = {.opcode = wire::opcode_for(wire::Operation::write, {offset_ == 0, is_last}),
                  .psn = wire::Psn{offset_ >> mtu_log_}},
          .length = size_};
      wire::RunBuilder::Pieces pieces;
      std::uint64_t address = source_.address() + offset_;
      for (const wire::Piece& piece : run_.add(headers, size, mtu_log_, pieces)) {
        copies_.emplace_back(address, piece.data, piece.size, Copy::Kind::fetch, piece.sum);
        address += piece.size;
      }
      offset_ = is_last ? 0 : offset_ + size;
      built += size + wire::record_header_size;
    }
    copy();
    copies_.clear();
    const std::size_t count = run_.count();
    for (std::size_t index = 0; index < count; ++index) {
      wire::Packet& packet = outgoing_.emplace_back(run_.take(index));
      wire::write_channel_header({.epoch = epoch_}, packet.data());
      route_.complete(packet, wire::source_port_for(peer_core_, ++sent_ % paths));
    }
    run_.clear();
    return count > 0;
  }

  void accept(const wire::Packet& buffer, Tally& tally) {
    const auto frame = wire::parse_frame(buffer.bytes());
    if (!frame || !frame->has_valid_icrc()) return;
    const auto packet = wire::parse_channel_packet(frame->body);
    if (!packet || packet->header.epoch != epoch_) return;
    tally.line_bytes += buffer.size() + wire::ethernet_framing;
    wire::RecordReader reader{*packet};
    for (wire::Record record; reader.next(record);) {
      const std::uint64_t offset = (std::uint64_t{record.psn.value()} << mtu_log_) + record.offset;
      const std::uint64_t end = offset + record.payload.size();
      if (end > size_) return;
      copies_.push_back(Copy::store(target_.address() + offset, record.payload));
      unstored_ += record.payload.size();
      const bool is_last = record.info().position.last;
      // As the engine does, it counts packets of RC's MTU.
      tally.packets +=
          (is_last ? ((std::max<std::uint64_t>(end, 1) - 1) >> mtu_log_) + 1 : end >> mtu_log_) -
          record.psn.value();
      tally.messages += is_last ? 1 : 0;
      tally.bytes += record.payload.size();
      if (plan_.settings.checks_data) store(tally);  // A later one would overwrite it.
    }
  }

  void store(Tally& tally) {
    copy();
    if (plan_.settings.checks_data) {
      for (const Copy& each : copies_) check(each.address - target_.address(), each.length, tally);
    }
    copies_.clear();
    unstored_ = 0;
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
  net::DriverQueue& port_;
  std::unique_ptr<memory::AddressSpace> memory_;
  std::uint32_t size_;
  std::uint32_t mtu_;
  unsigned mtu_log_;
  std::size_t burst_;
  CoreIndex peer_core_;
  wire::Epoch epoch_;
  wire::FrameTemplate route_;
  Buffers source_{size_};
  Buffers target_{size_};
  std::uint32_t offset_ = 0;
  std::uint64_t sent_ = 0;
  wire::RunBuilder run_;
  std::vector<Copy> copies_;
  std::size_t unstored_ = 0;
  std::vector<wire::Packet> outgoing_;
  std::array<wire::Packet, max_burst> incoming_;
};

class RawTraffic final : public Traffic {
 public:
  RawTraffic(const Plan& plan, const Port& port) : plan_(plan), port_(port) {}

  void connect(const PeerInfo& peer) override {
    for (std::size_t index = 0; index < plan_.port.ports.size(); ++index) {
      cores_.push_back(std::make_unique<RawCore>(plan_, static_cast<CoreIndex>(index), peer));
    }
  }

  bool step(CoreIndex core, Tally& tally) override {
    bool worked = cores_[core]->receive(tally);
    if (plan_.initiates() && !port_.is_backed_up(core)) worked |= cores_[core]->send();
    return worked;
  }

 private:
  const Plan& plan_;
  const Port& port_;
  std::vector<std::unique_ptr<RawCore>> cores_;
};

}  // namespace

std::unique_ptr<Traffic> create_raw_traffic(const Plan& plan, const Port& port) {
  return std::make_unique<RawTraffic>(plan, port);
}

}  // namespace spindrift::perf
