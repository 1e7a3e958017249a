#include "net/key_epoch.hpp"

#include "wire/stretch.hpp"

namespace spindrift::net {

static_assert(std::uint64_t{KeyLifetime{}.packets} * KeyLifetime::grace + wire::max_run_packets <
                  UINT32_MAX,
              "a packet's number must not wrap");

wire::Packet KeyEpoch::seal(wire::PacketPool& pool, const wire::Packet& packet,
                            std::uint16_t source_port) {
  const std::size_t stride =
      packet.stride() > 0 ? packet.stride() : packet.size() + wire::icrc_size;
  const std::size_t count = packet.stride() > 0 ? packet.size() / stride + 1 : 1;
  wire::Packet sealed =
      pool.allocate_for(packet.size() + wire::icrc_size + count * wire::sealing_overhead);
  if (!sealed) return sealed;
  for (std::size_t at = 0; at < packet.size(); at += stride) {
    const wire::ByteView body =
        packet.bytes().subspan(at, std::min(stride - wire::icrc_size, packet.size() - at));
    const wire::SealedHeader header{names_.peers, next_++};
    std::uint8_t* to =
        sealed.append(wire::sealed_header_size + body.size() + sizeof(wire::Tag)).data();
    header.write(to);
    sending_->encrypt(header.number, header.associated_data(source_port), body,
                      to + wire::sealed_header_size);
  }
  bytes_ += sealed.size();
  if (packet.stride() > 0) sealed.set_stride(stride + wire::sealing_overhead);
  sealed.buffer().may_join_a_run = packet.buffer().may_join_a_run;
  return sealed;
}

std::optional<wire::ByteView> KeyEpoch::open(const wire::SealedHeader& header,
                                             std::uint16_t source_port,
                                             std::span<std::uint8_t> payload) {
  const auto text =
      payload.first(payload.size() - sizeof(wire::Tag)).subspan(wire::sealed_header_size);
  if (!receiving_->decrypt(header.number, header.associated_data(source_port), text,
                           wire::tag_of(payload))) {
    return {};
  }
  seen_.accept(header.number);
  return text;
}

}  // namespace spindrift::net
