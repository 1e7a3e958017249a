#include "spray/path_probe.hpp"

#include <algorithm>

namespace spindrift::spray {

PathProbe::PathProbe(Context& context, const wire::AddressPair& ends, std::uint8_t traffic_class)
    : context_(context),
      ends_(ends),
      route_(context.host.route_to(ends, traffic_class)),
      first_epoch_(static_cast<std::uint32_t>(context.resources.random.secret())) {
  context.path_probes.push_back(*this);
}

std::uint16_t PathProbe::send(std::uint16_t path, std::size_t size, Instant now) {
  constexpr wire::ChannelId least_likely{0xffff};
  const wire::Epoch epoch{first_epoch_ + static_cast<std::uint32_t>(probes_.size())};
  const std::uint16_t port = context_.settings.paths.any_port(0, path);
  probes_.push_back({now});
  const std::size_t headers = route_.ip_overhead() + wire::bth_size + wire::channel_header_size;
  size -= std::min(size, context_.settings.sealing_overhead);
  size = std::max(headers, std::min<std::size_t>(size, context_.settings.frame_limit));
  wire::Packet packet = context_.host.pool().allocate_for(size);
  if (!packet) return port;  // The probe counts as lost.
  std::ranges::fill(packet.append((size - headers) / 4 * 4), 0);
  wire::prepend_channel_headers(
      packet, {.opcode = wire::channel_opcode::probe},
      {.channel = least_likely, .epoch = epoch, .source = wire::Qpn{context_.resources.core}});
  route_.send(std::move(packet), port);
  ++context_.counters.probes_sent;
  return port;
}

void PathProbe::on_reset(const wire::AddressPair& ends, wire::Epoch epoch, Instant now) {
  const std::uint32_t index = static_cast<std::uint32_t>(epoch) - first_epoch_;
  if (ends != ends_ || index >= probes_.size() || probes_[index].round_trip != Duration{}) return;
  probes_[index].round_trip = std::max(now - probes_[index].at, 1ns);
}

}  // namespace spindrift::spray
