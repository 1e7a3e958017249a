#include "net/run_view.hpp"

#include <endian.h>

#include <cstring>

#include "wire/channel_header.hpp"

namespace spindrift::net {

RunView::RunView(const wire::Packet& run)
    : headers_(run.bytes().first(wire::body_offset(run.bytes().data()))),
      payloads_(run.bytes().subspan(headers_.size())),
      stride_(run.stride()),
      of_full_packet_(ip_header(), std::max(stride_, wire::icrc_size) - wire::icrc_size) {}

bool RunView::is_sound_channel_packet(wire::ByteView payload) const {
  if (payload.size() < wire::bth_size + wire::icrc_size || !wire::is_channel_opcode(payload[0]))
    return false;
  const wire::ByteView body = payload.first(payload.size() - wire::icrc_size);
  std::uint32_t stored = 0;
  std::memcpy(&stored, &payload[body.size()], wire::icrc_size);
  const wire::IcrcPrefix prefix =
      payload.size() == stride_ ? of_full_packet_ : wire::IcrcPrefix{ip_header(), body.size()};
  return le32toh(stored) == prefix.finish(body);
}

wire::Packet RunView::cut_out(wire::PacketPool& pool, wire::ByteView payload) const {
  return wire::splice_body(pool, {headers_.data(), headers_.size() + payloads_.size()}, 0,
                           payloads_.size(), payload);
}

}  // namespace spindrift::net
