#include "net/encapsulation.hpp"

#include <endian.h>

#include <cstring>

#include "wire/channel_header.hpp"
#include "wire/icrc.hpp"

namespace spindrift::net {

void Encapsulation::seal(wire::Packet& packet, std::uint16_t source_port,
                         std::span<const wire::CopySum> sums) const {
  source_port =
      sink_->source_port_for(source_port, is_v4_, wire::is_channel_opcode(packet.data()[0]));
  if (packet.stride() == 0) {
    headers_.seal(packet, source_port);
  } else {
    seal_run(packet, source_port, sums);
  }
}

void Encapsulation::seal_run(wire::Packet& run, std::uint16_t source_port,
                             std::span<const wire::CopySum> sums) const {
  run.append(wire::icrc_size);
  std::span<std::uint8_t> rest{run.data(), run.size()};
  headers_.prepend(run, source_port);
  const std::uint8_t* ip_header = run.data() + wire::link_header_size(run.data());
  const std::size_t stride = run.stride();
  wire::IcrcPrefix prefix{ip_header, stride - wire::icrc_size};
  for (std::size_t index = 0; !rest.empty(); ++index) {
    const std::size_t size = std::min(stride, rest.size()) - wire::icrc_size;
    if (rest.size() < stride) prefix = {ip_header, size};
    const std::uint32_t icrc =
        htole32(prefix.finish(rest.first(size), sums.empty() ? wire::CopySum{} : sums[index]));
    std::memcpy(&rest[size], &icrc, wire::icrc_size);
    rest = rest.subspan(size + wire::icrc_size);
  }
}

bool Encapsulation::send_with_telemetry(wire::Packet probe, std::uint16_t source_port,
                                        const wire::Claim& claim) const {
  seal(probe, source_port);
  wire::Packet frame = wire::with_telemetry(sink_->pool(), probe.bytes(), claim);
  if (!frame) return false;
  sink_->transmit(std::move(frame));
  return true;
}

}  // namespace spindrift::net
