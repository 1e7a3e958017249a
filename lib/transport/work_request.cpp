#include "transport/work_request.hpp"

#include <algorithm>
#include <bit>

namespace spindrift::transport {

bool CopyList::plan(const Scope& scope, const WorkRequest& request, std::uint64_t offset,
                    std::span<const wire::Piece> pieces, std::uint32_t size, Copy::Kind kind) {
  const unsigned access = kind == Copy::Kind::fetch ? 0 : IBV_ACCESS_LOCAL_WRITE;
  const wire::Piece* piece = pieces.data();
  std::uint32_t used = 0;  // of that piece
  for (const Range& range : std::span{request.ranges}.first(request.range_count)) {
    if (size == 0) break;
    if (offset >= range.length) {
      offset -= range.length;
      continue;
    }
    const std::uint32_t length = std::min(size, range.length - static_cast<std::uint32_t>(offset));
    // Keys are looked up afresh for each stretch, so a deregistration takes effect at once.
    const auto address = scope.translate({range.address + offset, length, range.key}, access);
    if (!address) return false;
    for (std::uint32_t done = 0; done < length;) {
      const std::uint32_t part = std::min(length - done, piece->size - used);
      copies_[count_++] = {*address + done, piece->data + used, part, kind,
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

void CopyList::add(std::uint64_t address, std::span<const wire::Piece> pieces, Copy::Kind kind) {
  for (const wire::Piece& piece : pieces) {
    if (piece.size > 0) copies_[count_++] = {address, piece.data, piece.size, kind, piece.sum};
    address += piece.size;
  }
}

void CopyList::store_end_last() {
  if (count_ == 0) return;
  Copy& last = copies_[count_ - 1];
  // An aligned word is stored in one piece.
  if (last.length <= sizeof(std::uint64_t) && std::has_single_bit(last.length) &&
      last.address % last.length == 0) {
    last.kind = Copy::Kind::store_last;
    return;
  }
  --last.length;
  copies_[count_++] = {last.address + last.length,
                       static_cast<std::uint8_t*>(last.local) + last.length, 1,
                       Copy::Kind::store_last};
}

bool is_accessible(const Scope& scope, const WorkRequest& request, unsigned access) {
  return std::ranges::all_of(
      std::span{request.ranges}.first(request.range_count),
      [&](const Range& range) { return bool{scope.translate(range, access)}; });
}

ibv_wc_status check_locally(const Scope& scope, const WorkRequest& request) {
  if (request.length > limits::message_size ||
      (request.is_atomic() && request.length < sizeof(std::uint64_t))) {
    return IBV_WC_LOC_LEN_ERR;
  }
  const unsigned access = request.awaits_response() ? IBV_ACCESS_LOCAL_WRITE : 0;
  return is_accessible(scope, request, access) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

wire::ByteView grh_padding(wire::ByteView ip_header) {
  static constexpr std::array<std::uint8_t, grh_size> blank{};
  return std::span{blank}.subspan(ip_header.size());
}

}  // namespace spindrift::transport
