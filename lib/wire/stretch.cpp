#include "wire/stretch.hpp"

namespace spindrift::wire {

Stretch::Place Stretch::trim_to(Psn next, std::uint32_t held, unsigned mtu_log) {
  const std::uint32_t ahead = bth.psn.steps_from(next);
  if (ahead == 0 ? offset > held : ahead < Psn::half) return Place::ahead;
  const std::uint64_t point = (std::uint64_t{next.steps_from(bth.psn)} << mtu_log) + held;
  if (offset >> mtu_log > 0 || offset + size <= point) return Place::behind;

  auto excess = static_cast<std::uint32_t>(point - offset);
  size -= excess;
  for (; pieces.front().size <= excess; pieces = pieces.subspan(1)) excess -= pieces.front().size;
  pieces.front().data += excess;
  pieces.front().size -= excess;
  bth.psn = next;
  offset = held;
  info.position.first = false;
  return Place::here;
}

}  // namespace spindrift::wire
