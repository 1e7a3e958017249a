#include "wire/mad.hpp"

#include <algorithm>

namespace spindrift::wire {
namespace {

constexpr std::uint32_t management_qkey = 0x80010000;

}  // namespace

std::span<std::uint8_t> write_mad(Packet& packet, MadType type) {
  const auto mad = packet.append(mad_size);
  std::ranges::fill(mad, 0);
  Writer{mad.data()}.u32(static_cast<std::uint32_t>(type));
  wrap_payload(packet, {.bth = {.opcode = ud_send_only, .destination = management_qp},
                        .qkey = management_qkey,
                        .source = management_qp});
  return mad;
}

bool holds_mad(const Segment& segment, MadType type) {
  return segment.bth.opcode == ud_send_only && segment.bth.destination == management_qp &&
         segment.qkey == management_qkey && segment.payload.size() == mad_size &&
         MadType{Reader{segment.payload.data()}.u32()} == type;
}

}  // namespace spindrift::wire
