// The requests of an operator's commands.
#include <sys/mman.h>

#include "control/server.hpp"
#include "os/error.hpp"

namespace spindrift::control {

void Server::read_statistics(const Call& call) {
  const os::Descriptor file{os::check(::memfd_create("stat", MFD_CLOEXEC), "memfd_create")};
  os::write_all(file.get(),
                statistics_(*this, call.viewer(), queue::decode<queue::ReadStatistics>(call.body)));
  call.reply(queue::Done{}, {file.get()});
}

void Server::map_counters(const Call& call) {
  require(board_ != nullptr, EOPNOTSUPP);
  const engine::Device& device =
      find_device(call, queue::decode<queue::MapCounters>(call.body).device);
  // A tenant has no link of its own.
  if (!device.is_tenant() && !call.peer.sampler) call.peer.sampler.emplace(*board_);
  call.reply(queue::Done{}, {board_->file_of(device).get()});
}

/// Frames hold every client's data and keys.
void Server::start_capture(const Call& call) {
  require(call.peer.entrance.tenant() == nullptr && is_operator(call.viewer().user), EPERM);
  require(!call.peer.capture, EBUSY);
  const auto request = queue::decode<queue::StartCapture>(call.body);
  call.peer.capture.emplace(find_device(call, request.device), request, call.take_descriptor(0));
  call.reply(queue::Done{});
}

void Server::sound(const Call& call) {
  const auto request = queue::decode<queue::Sound>(call.body);
  const engine::Device& device = find_device(call, request.device);
  require(!device.is_tenant(), EPERM);  // probes take no turns, and so would pass its limit
  require(device.config().spray, EOPNOTSUPP);
  const wire::IpAddress peer{request.peer};
  const auto source = peer.is_multicast() ? std::nullopt : device.source_for(peer, request.scope);
  if (!source || !device.has_route({*source, peer})) fail(ENETUNREACH, "no route");

  engine::DeviceSlice& first = *device.slices().front();
  auto& sounding = call.peer.sounding;
  if (request.is_first != 0)
    sounding = first.endpoint().begin_sounding({*source, peer}, device.traffic_class_for(0));
  if (!sounding || request.count > request.probes.size() ||
      sounding->count() + request.count > spray::Sounding::most_probes) {
    fail(EINVAL, "too many probes");
  }
  queue::Sound::Reply reply{.source = source->ip.bytes};
  for (std::size_t index = 0; index < request.count; ++index) {
    const auto [path, size] = request.probes[index];
    reply.source_ports[index] = sounding->send(path, size, first.now());
  }
  call.reply(reply);
}

void Server::read_echoes(const Call& call) {
  if (!call.peer.sounding) fail(EINVAL, "nothing was sent");
  std::size_t index = queue::decode<queue::ReadEchoes>(call.body).first;
  queue::ReadEchoes::Reply echoes{};
  for (std::uint32_t& echo : echoes) {
    echo = static_cast<std::uint32_t>(
        std::min<Duration::rep>(call.peer.sounding->round_trip(index++).count(), UINT32_MAX));
  }
  call.reply(echoes);
}

}  // namespace spindrift::control
