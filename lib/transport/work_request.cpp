#include "transport/work_request.hpp"

#include <algorithm>

namespace spindrift::transport {

bool CopyList::plan(const Scope& scope, const WorkRequest& request, std::uint64_t offset,
                    const Copy& payload) {
  const unsigned access = payload.kind == Copy::Kind::fetch ? 0 : IBV_ACCESS_LOCAL_WRITE;
  auto* local = static_cast<std::uint8_t*>(payload.local);
  std::uint32_t left = payload.length;
  for (const Range& range : std::span{request.ranges}.first(request.range_count)) {
    if (left == 0) break;
    if (offset >= range.length) {
      offset -= range.length;
      continue;
    }
    const std::uint32_t length = std::min(left, range.length - static_cast<std::uint32_t>(offset));
    // Keys are looked up afresh for each packet, so a deregistration takes effect at once.
    const auto address = scope.translate({range.address + offset, length, range.key}, access);
    if (!address) return false;
    copies_[count_++] = {*address, local, length, payload.kind,
                         length == payload.length ? payload.sum : nullptr};
    local += length;
    left -= length;
    offset = 0;
  }
  return left == 0;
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
