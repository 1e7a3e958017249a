#include "wire/sealed.hpp"

#include "wire/channel_header.hpp"

namespace spindrift::wire {
namespace {

/// No other packet has the BTH's migration bit, so one flipped bit does not make it look sealed.
constexpr std::uint32_t first_word =
    std::uint32_t{channel_opcode::sealed} << 24 | 0x40U << 16 | default_pkey;

}  // namespace

std::optional<SealedHeader> SealedHeader::parse(ByteView payload) {
  if (payload.size() < sealed_header_size + bth_size + sizeof(Tag)) return {};
  Reader in{payload.data()};
  if (in.u32() != first_word) return {};
  return SealedHeader{KeyEpochId{in.u32()}, in.u32()};
}

void SealedHeader::write(std::uint8_t* to) const {
  Writer out{to};
  out.u32(first_word);
  out.u32(static_cast<std::uint32_t>(epoch));
  out.u32(number);
}

AssociatedData SealedHeader::associated_data(std::uint16_t source_port) const {
  AssociatedData data;
  Writer{data.data()}.u32(std::uint32_t{source_port} << 16 | roce_port);
  write(&data[data.size() - sealed_header_size]);
  return data;
}

Tag tag_of(ByteView sealed_payload) {
  Tag tag;
  Reader{sealed_payload.last(tag.size()).data()}.bytes(tag);
  return tag;
}

}  // namespace spindrift::wire
