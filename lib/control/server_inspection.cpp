// The requests of an operator's commands.
#include <sys/mman.h>

#include "control/server.hpp"
#include "os/error.hpp"

namespace spindrift::control {

void Server::read_statistics(const Call& call) {
  const os::Descriptor file{os::check(::memfd_create("stat", MFD_CLOEXEC), "memfd_create")};
  os::write_all(file.get(),
                statistics_(*this, call.viewer(), abi::decode<abi::ReadStatistics>(call.body)));
  call.reply(abi::Done{}, {file.get()});
}

void Server::map_counters(const Call& call) {
  require(board_ != nullptr, EOPNOTSUPP);
  const engine::Device& device = find_device(call, abi::decode<abi::MapCounters>(call.body).device);
  // A tenant has no link of its own.
  if (!device.is_tenant() && !call.peer.sampler) call.peer.sampler.emplace(*board_);
  call.reply(abi::Done{}, {board_->file_of(device).get()});
}

/// Frames hold every client's data and keys.
void Server::start_capture(const Call& call) {
  require(call.peer.listener.tenant() == nullptr && os::is_operator(call.viewer().user), EPERM);
  require(!call.peer.capture, EBUSY);
  const auto request = abi::decode<abi::StartCapture>(call.body);
  call.peer.capture.emplace(find_device(call, request.device), request, call.take_descriptor(0));
  call.reply(abi::Done{});
}

void Server::sound(const Call& call) {
  const auto request = abi::decode<abi::SendProbes>(call.body);
  const engine::Device& device = find_device(call, request.device);
  require(!device.is_tenant(), EPERM);  // probes take no turns, and so would pass its limit
  require(device.config().spray, EOPNOTSUPP);
  const wire::IpAddress peer{request.peer};
  const auto source = peer.is_multicast() ? std::nullopt : device.source_for(peer, request.scope);
  if (!source || !device.has_route({*source, peer})) fail(ENETUNREACH, "no route");

  engine::DeviceSlice& first = *device.slices().front();
  auto& path_probe = call.peer.path_probe;
  if (request.is_first != 0)
    path_probe = first.endpoint().begin_path_probe({*source, peer}, device.traffic_class_for(0));
  if (!path_probe || request.count > request.probes.size() ||
      path_probe->count() + request.count > spray::PathProbe::max_probes) {
    fail(EINVAL, "too many probes");
  }
  abi::SendProbes::Reply reply{.source = source->ip.bytes};
  for (std::size_t index = 0; index < request.count; ++index) {
    const auto [path, size] = request.probes[index];
    reply.source_ports[index] = path_probe->send(path, size, first.now());
  }
  call.reply(reply);
}

void Server::read_echoes(const Call& call) {
  if (!call.peer.path_probe) fail(EINVAL, "nothing was sent");
  std::size_t index = abi::decode<abi::ReadEchoes>(call.body).first;
  abi::ReadEchoes::Reply echoes{};
  for (std::uint32_t& echo : echoes) {
    echo = static_cast<std::uint32_t>(
        std::min<Duration::rep>(call.peer.path_probe->round_trip(index++).count(), UINT32_MAX));
  }
  call.reply(echoes);
}

}  // namespace spindrift::control
