#include "transport/work_request.hpp"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>

namespace spindrift::transport {

bool CopyList::plan(const Scope& scope, const WorkRequest& request, std::uint64_t offset,
                    std::span<const wire::Piece> pieces, std::uint32_t size, Copy::Kind kind) {
  const unsigned access = kind == Copy::Kind::fetch ? 0 : IBV_ACCESS_LOCAL_WRITE;
  const wire::Piece* piece = pieces.data();
  std::uint32_t used = 0;  // So many bytes of that piece are mapped.
  for (const Sge& sge : std::span{request.sg_list}.first(request.num_sge)) {
    if (size == 0) break;
    if (offset >= sge.length) {
      offset -= sge.length;
      continue;
    }
    const std::uint32_t length = std::min(size, sge.length - static_cast<std::uint32_t>(offset));
    // Keys are looked up afresh for each stretch, so a deregistration takes effect at once.
    const auto address = scope.translate({sge.address + offset, length, sge.key}, access);
    if (!address) return false;
    for (std::uint32_t done = 0; done < length;) {
      const std::uint32_t part = std::min(length - done, piece->size - used);
      next() = {address + done, piece->data + used, part, kind,
                part == piece->size ? piece->sum : nullptr};
      done += part;
      used += part;
      if (used == piece->size) {
        ++piece;
        used = 0;
      }
    }
    size -= length;
    offset = 0;
  }
  return size == 0;
}

void CopyList::add(MaybeAddress address, std::span<const wire::Piece> pieces, Copy::Kind kind) {
  for (const wire::Piece& piece : pieces) {
    if (piece.size > 0) next() = {address, piece.data, piece.size, kind, piece.sum};
    address = address + piece.size;
  }
}

void CopyList::take_end(std::span<std::uint8_t> bytes) {
  for (std::size_t left = bytes.size(); left > 0;) {
    assert(count_ > 0);
    Copy& last = copies_[count_ - 1];
    const auto part = static_cast<std::uint32_t>(std::min<std::size_t>(left, last.length));
    last.length -= part;
    left -= part;
    std::memcpy(&bytes[left], static_cast<const std::uint8_t*>(last.local) + last.length, part);
    if (last.length == 0) --count_;
  }
}

ibv_wc_status check_locally(const Scope& scope, const WorkRequest& request) {
  if (request.length > limits::message_size ||
      (request.is_atomic() && request.length < sizeof(std::uint64_t))) {
    return IBV_WC_LOC_LEN_ERR;
  }
  const unsigned access = request.awaits_response() ? IBV_ACCESS_LOCAL_WRITE : 0;
  const bool is_accessible =
      std::ranges::all_of(std::span{request.sg_list}.first(request.num_sge),
                          [&](const Sge& sge) { return bool{scope.translate(sge, access)}; });
  return is_accessible ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

wire::ByteView grh_padding(wire::ByteView ip_header) {
  static constexpr std::array<std::uint8_t, grh_size> blank{};
  return std::span{blank}.subspan(ip_header.size());
}

}  // namespace spindrift::transport
