#include "wire/channel_header.hpp"

#include <algorithm>
#include <cstring>

#include "wire/telemetry.hpp"

namespace spindrift::wire {
namespace {

constexpr std::uint8_t resent_flag = 0x01;
constexpr std::uint8_t answers_probe_flag = 0x02;
constexpr Duration ack_delay_unit = 64ns;
constexpr Duration::rep most_ack_delay_units = 0xffffff;
constexpr std::size_t sack_counts_size = 4;
constexpr std::size_t hop_count_size = 4;

}  // namespace

std::optional<ChannelPacket> parse_channel_packet(ByteView body) {
  std::optional<ChannelPacket> packet;
  if (body.size() < bth_size + channel_header_size) return packet;
  read_bth(body.data(), packet.emplace().bth);
  packet->body = body;
  ChannelHeader& header = packet->header;
  Reader in{body.data() + bth_size};
  header.channel = ChannelId{in.u16()};
  header.order = in.u16();
  header.epoch = Epoch{in.u32()};
  header.sequence = ChannelSerial{in.u32()};
  header.cumulative = ChannelSerial{in.u32()};
  const std::uint8_t flags = in.u8();
  header.resent = (flags & resent_flag) != 0;
  header.answers_probe = (flags & answers_probe_flag) != 0;
  header.source = Qpn{in.u24()};
  header.needless = in.u8();
  header.ack_delay = in.u24() * ack_delay_unit;
  return packet;
}

void write_channel_header(const ChannelHeader& header, std::uint8_t* body) {
  Writer out{body + bth_size};
  out.u16(static_cast<std::uint16_t>(header.channel));
  out.u16(header.order);
  out.u32(static_cast<std::uint32_t>(header.epoch));
  out.u32(header.sequence.value());
  out.u32(header.cumulative.value());
  out.u8((header.resent ? resent_flag : 0U) | (header.answers_probe ? answers_probe_flag : 0U));
  out.u24(static_cast<std::uint32_t>(header.source));
  out.u8(header.needless);
  out.u24(static_cast<std::uint64_t>(
      std::min(header.ack_delay / ack_delay_unit, most_ack_delay_units)));
}

void prepend_channel_headers(Packet& packet, const Bth& bth, const ChannelHeader& header) {
  std::uint8_t* body = packet.prepend(bth_size + channel_header_size);
  write_bth(bth, body);
  write_channel_header(header, body);
}

void make_room_for_channel_header(Packet& packet) {
  std::uint8_t* body = packet.prepend(channel_header_size);
  std::memcpy(body, body + channel_header_size, bth_size);
  body[0] |= channel_opcode::rc;  // which also turns XRC's 0xa0 into 0xe0
}

std::optional<Segment> unwrap_rc(const ChannelPacket& packet) {
  const std::uint8_t opcode = packet.bth.opcode;
  const Service service = opcode < channel_opcode::xrc ? Service::rc : Service::xrc;
  std::optional<Segment> segment{std::in_place};
  read_bth(packet.body.data(), segment->bth);
  segment->bth.opcode = static_cast<std::uint8_t>(service) | (opcode & 0x1f);
  if (!carries_rc(opcode) || !read_past_bth(*segment, packet.rest())) segment.reset();
  return segment;
}

std::optional<SackView> SackView::parse(ByteView rest) {
  if (rest.size() < sack_counts_size) return {};
  Reader in{rest.data()};
  const std::size_t marks = in.u16();
  const std::size_t words = in.u16();
  if (marks > most_marks || words > sequence_span / 64 ||
      rest.size() < sack_counts_size + 4 * marks + 8 * words) {
    return {};
  }
  SackView view;
  view.marks_ = rest.subspan(sack_counts_size, 4 * marks);
  view.words_ = rest.subspan(sack_counts_size + 4 * marks, 8 * words);
  view.after_ = rest.subspan(sack_counts_size + 4 * marks + 8 * words);
  return view;
}

ByteView SackView::hop_records() const {
  if (after_.size() < hop_count_size) return {};
  const std::size_t hops = Reader{after_.data()}.u16();
  const bool fits = hops <= most_hops && hop_count_size + hops * hop_record_size <= after_.size();
  return after_.subspan(hop_count_size, fits ? hops * hop_record_size : 0);
}

void append_hop_records(Packet& sack, ByteView records) {
  Writer out{sack.append(hop_count_size + records.size()).data()};
  out.u16(records.size() / hop_record_size);
  out.u16(0);
  out.bytes(records);
}

void append_sack(Packet& packet, std::span<const ChannelSerial> marks,
                 std::span<const std::uint64_t> words) {
  Writer out{packet.append(sack_counts_size + 4 * marks.size() + 8 * words.size()).data()};
  out.u16(marks.size());
  out.u16(words.size());
  for (const ChannelSerial mark : marks) out.u32(mark.value());
  for (const std::uint64_t word : words) out.u64(word);
}

}  // namespace spindrift::wire
