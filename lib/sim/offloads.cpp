#include "sim/offloads.hpp"

#include "net/run_view.hpp"
#include "wire/stretch.hpp"

namespace spindrift::sim {
namespace {

wire::ByteView udp_payload_of(const wire::Frame& frame) {
  return {frame.body.data(), frame.body.size() + wire::icrc_size};
}

bool is_same_flow(const wire::Envelope& a, const wire::Envelope& b) {
  return a.ends() == b.ends() && a.source_port == b.source_port &&
         a.traffic_class == b.traffic_class;
}

}  // namespace

std::vector<wire::Packet> cut_up(const wire::Packet& run, wire::PacketPool& pool) {
  std::vector<wire::Packet> frames;
  wire::Envelope envelope = wire::parse_frame(run.bytes()).value().envelope;
  net::RunView{run}.for_each([&](wire::ByteView payload) {
    if (wire::Packet frame = pool.copy_of(payload)) {
      wire::prepend_headers(frame, envelope);
      frames.push_back(std::move(frame));
    }
    ++envelope.identification;
  });
  return frames;
}

wire::Packet merge_arrivals(RingDeque<wire::Packet>& arrived, wire::PacketPool& pool,
                            Random& random) {
  wire::Packet lone = arrived.pop_front();
  const auto first = wire::parse_frame(lone.bytes());
  wire::Packet run = first && !arrived.empty() ? pool.allocate_run() : wire::Packet{};
  if (!run) return lone;
  const std::size_t stride = udp_payload_of(*first).size();
  const auto append = [&](wire::ByteView payload) {
    wire::Writer{run.append(payload.size()).data()}.bytes(payload);
  };
  append(udp_payload_of(*first));
  // A kernel stops merging whenever its poll ends, which may be anywhere in a run.
  while (!arrived.empty() && run.size() % stride == 0 &&
         run.size() + stride <= wire::max_run_size && run.size() / stride < wire::max_run_packets &&
         random.chance(0.95)) {
    const auto next = wire::parse_frame(arrived.front().bytes());
    if (!next || !is_same_flow(next->envelope, first->envelope) ||
        udp_payload_of(*next).size() > stride)
      break;
    append(udp_payload_of(*next));
    arrived.pop_front();
  }
  if (run.size() == stride) return lone;
  wire::Envelope envelope = first->envelope;
  envelope.identification = 0;
  wire::prepend_headers(run, envelope);
  run.set_stride(stride);
  return run;
}

}  // namespace spindrift::sim
