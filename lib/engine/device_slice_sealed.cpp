// Under a key every frame comes here, and only what has been authenticated goes further.
#include "engine/device.hpp"
#include "net/run_view.hpp"
#include "wire/greeting.hpp"
#include "wire/telemetry.hpp"

namespace spindrift::engine {
namespace {

/// Returns whether a Spindrift engine is looking for a peer. Another stack would get no answer.
bool seeks_a_peer(wire::ByteView body) {
  const wire::Bth bth = wire::read_bth(body.data());
  if (wire::is_channel_opcode(bth.opcode)) return true;
  const auto segment = wire::parse_segment(bth, body.subspan(wire::bth_size));
  return segment && wire::parse_greeting(*segment);
}

}  // namespace

void DeviceSlice::on_frame_under_key(const wire::Frame& frame, const wire::Packet& buffer) {
  if (!frame.envelope.is_unicast()) {
    counters_.rx_unsealed += net::wire_size_of(buffer).frames;
    return;
  }
  // Packets are decrypted in place, and a port that loops back may give a buffer that others hold.
  const wire::Packet copy = buffer.buffer().references > 1 ? pool_.copy_of(buffer) : wire::Packet{};
  if (buffer.buffer().references > 1 && !copy) return;  // The frame counts as lost.
  const wire::Packet& own = copy ? copy : buffer;
  std::span rest{own.buffer().data + (frame.body.data() - buffer.bytes().data()),
                 frame.body.size() + wire::icrc_size};
  const std::size_t stride = own.stride() > 0 ? own.stride() : rest.size();
  while (!rest.empty()) {
    const std::span payload = rest.first(std::min(stride, rest.size()));
    rest = rest.subspan(payload.size());
    const auto header = wire::SealedHeader::parse(payload);
    const auto body = header ? unseal(frame.envelope, *header, payload) : std::nullopt;
    if (body && wire::is_channel_opcode(body->front()) &&
        wire::read_bth(body->data()).is_acceptable()) {
      endpoint_.on_packet({frame.envelope, *body, own}, core_.now);
    } else if (body) {
      // It gets a frame as it would have had without a key, since a receive may show the IP header.
      if (const auto inner = as_frame(frame, own, {body->data(), body->size() + wire::icrc_size}))
        on_checked(inner->frame, inner->buffer);
    } else if (!header) {
      if (const auto lone = as_frame(frame, own, payload)) on_unsealed(lone->frame, lone->buffer);
    }
  }
}

std::optional<DeviceSlice::OwnFrame> DeviceSlice::as_frame(const wire::Frame& frame,
                                                           const wire::Packet& buffer,
                                                           wire::ByteView payload) {
  wire::Packet lone =
      wire::splice_body(pool_, buffer.bytes(), 0, frame.body.size() + wire::icrc_size, payload);
  if (!lone) return {};  // The packet counts as lost.
  if (const auto parsed = wire::parse_frame(lone.bytes()))
    return OwnFrame{*parsed, std::move(lone)};
  ++counters_.rx_malformed;
  return {};
}

std::optional<wire::ByteView> DeviceSlice::unseal(const wire::Envelope& from,
                                                  const wire::SealedHeader& header,
                                                  std::span<std::uint8_t> payload) {
  if (wire::is_uncut_trial(payload.first(payload.size() - wire::icrc_size))) return {};
  const auto opened = associations_->open(from, header, payload);
  if (const auto* body = std::get_if<wire::ByteView>(&opened)) return *body;
  // Another core's epoch is not ours to deny, and a stranger can steer a packet to any core.
  const CoreIndex named = wire::core_of(header.epoch);
  if (std::get<net::Associations::Failure>(opened) == net::Associations::Failure::unknown_epoch &&
      (named == core_.index || named >= device_.slices().size())) {
    on_unknown_epoch(from, header, payload);
  }
  return {};
}

void DeviceSlice::on_unsealed(const wire::Frame& frame, const wire::Packet& buffer) {
  if (const auto telemetry = wire::find_telemetry(frame))
    return on_sealed_telemetry(buffer, telemetry->records);
  if (!frame.has_valid_icrc()) {
    ++counters_.rx_icrc_errors;
  } else if (wire::is_handshake(frame.body)) {
    on_handshake(frame);
  } else {
    ++counters_.rx_unsealed;
    if (seeks_a_peer(frame.body) && may_answer_stranger(frame.envelope, {}))
      device_.keys().on_unsealed(frame.envelope.ends());
  }
}

/// Switches have no key, so what they add stays outside the seal.
void DeviceSlice::on_sealed_telemetry(const wire::Packet& buffer, wire::ByteView hop_records) {
  wire::Packet stripped = wire::without_telemetry(pool_, buffer.bytes());
  if (!stripped) return;  // The packet counts as lost.
  const auto bare = wire::parse_frame(stripped.bytes());
  const std::size_t size = bare ? bare->body.size() + wire::icrc_size : 0;
  const std::span payload{stripped.data() + stripped.size() - size, size};
  const auto header = wire::SealedHeader::parse(payload);
  if (!bare || !header) {
    ++counters_.rx_unsealed;
  } else if (const auto body = unseal(bare->envelope, *header, payload)) {
    if (body->front() == wire::channel_opcode::probe)
      return endpoint_.on_packet({bare->envelope, *body, stripped, hop_records}, core_.now);
    ++counters_.rx_unwanted;
  }
}

// ---- A device without a key has these too, so that each end can name the cause of its silence.

void DeviceSlice::on_handshake(const wire::Frame& frame) {
  if (!device_.keys().on_handshake(frame.envelope.ends(), frame.body)) ++counters_.handover_dropped;
}

void DeviceSlice::on_unknown_epoch(const wire::Envelope& from, const wire::SealedHeader& header,
                                   wire::ByteView payload) {
  if (may_answer_stranger(from, header.epoch))
    device_.keys().on_unknown_epoch(from.ends(), header.epoch, wire::tag_of(payload));
}

/// One answer serves a whole stream, and a flood must not keep the control thread busy.
bool DeviceSlice::may_answer_stranger(const wire::Envelope& from, wire::KeyEpochId epoch) {
  const std::pair stream{from.source, epoch};
  if (stream == latest_stranger_ && answers_to_strangers_.is_in_period(core_.now)) return false;
  latest_stranger_ = stream;
  return answers_to_strangers_.admits(core_.now);
}

// ---- What the associations need

void DeviceSlice::ask_for_keys(const net::ChannelKey& key) {
  device_.keys().ask_for_keys(core_.index, key);
}

void DeviceSlice::discard(std::unique_ptr<net::KeyEpoch> epoch) {
  device_.keys().discard(std::move(epoch));
}

}  // namespace spindrift::engine
