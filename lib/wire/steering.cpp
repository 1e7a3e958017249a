#include "wire/steering.hpp"

#include "wire/greeting.hpp"
#include "wire/mad.hpp"

namespace spindrift::wire {

CoreIndex receiver_of(const Frame& frame) {
  const Bth bth = read_bth(frame.body.data());
  if (is_channel_opcode(bth.opcode)) return core_of_port(frame.envelope.source_port);
  if (bth.destination != management_qp) return core_of(bth.destination);
  const auto segment = parse_segment(bth, frame.body.subspan(bth_size));
  const auto greeting = segment ? parse_greeting(*segment) : std::nullopt;
  return greeting ? greeting->destination_core : 0;  // The first core posts it to the CM.
}

}  // namespace spindrift::wire
