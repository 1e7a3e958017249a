// The requests of an operator's commands.
#include <sys/mman.h>

#include "control/server.hpp"
#include "monitor/statistics.hpp"
#include "os/error.hpp"

namespace spindrift::control {

namespace {

/// So many rows take about a millisecond to format.
constexpr std::size_t max_rows_for_control_thread = 256;

void send_statistics(const os::Descriptor& socket, const monitor::Snapshot& snapshot) {
  const os::Descriptor file{os::check(::memfd_create("stat", MFD_CLOEXEC), "memfd_create")};
  os::write_all(file.get(), monitor::to_json(snapshot));
  os::send_message(socket, abi::encode(abi::ReplyHeader{}, abi::Done{}), std::array{file.get()});
}

}  // namespace

void Server::read_statistics(const Call& call) {
  monitor::Snapshot taken = snapshot(call.viewer(), abi::decode<abi::ReadStatistics>(call.body));
  const os::Descriptor& socket = call.peer.socket->descriptor();
  if (taken.rows() <= max_rows_for_control_thread) return send_statistics(socket, taken);
  // Formatting takes much memory, so only one listing is formatted at a time.
  if (listing_.valid()) listing_.wait();
  // It takes both by value, since the future would otherwise keep them until the next listing.
  // NOLINTNEXTLINE(performance-unnecessary-value-param)
  const auto format = [](os::Descriptor to, monitor::Snapshot listed) {
    try {
      send_statistics(to, listed);
    } catch (const std::system_error& error) {
      send_refusal(to, error.code().value());
    } catch (const std::bad_alloc&) {
      send_refusal(to, ENOMEM);
    }
  };
  listing_ = std::async(std::launch::async, format, os::duplicate(socket.get()), std::move(taken));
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

void Server::send_probes(const Call& call) {
  const auto request = abi::decode<abi::SendProbes>(call.body);
  const engine::Device& device = find_device(call, request.device);
  // Probes take no turns, and so would evade the tenant's rate limit.
  require(!device.is_tenant(), EPERM);
  require(device.config().spray, EOPNOTSUPP);
  const wire::IpAddress peer{request.peer};
  const auto source = peer.is_multicast() ? std::nullopt : device.source_for(peer, request.scope);
  if (!source || !device.has_route({*source, peer})) fail(ENETUNREACH, "no route");

  engine::DeviceSlice& first = *device.slices().front();
  std::unique_ptr<spray::PathProbe>& probe = call.peer.path_probe;
  abi::SendProbes::Reply reply{.source = source->ip.bytes};
  device.control().call(0, [&] {
    if (request.is_first != 0)
      probe = first.endpoint().begin_path_probe({*source, peer}, device.traffic_class_for(0));
    if (!probe || request.count > request.probes.size() ||
        probe->count() + request.count > spray::PathProbe::max_probes)
      fail(EINVAL, "too many probes");
    for (std::size_t index = 0; index < request.count; ++index) {
      const auto [path, size] = request.probes[index];
      reply.source_ports[index] = probe->send(path, size, first.now());
    }
  });
  call.reply(reply);
}

void Server::read_echoes(const Call& call) {
  if (!call.peer.path_probe) fail(EINVAL, "nothing was sent");
  std::size_t index = abi::decode<abi::ReadEchoes>(call.body).first;
  abi::ReadEchoes::Reply echoes{};
  call.peer.control.call(0, [&] {
    for (std::uint32_t& echo : echoes) {
      echo = static_cast<std::uint32_t>(
          std::min<Duration::rep>(call.peer.path_probe->round_trip(index++).count(), UINT32_MAX));
    }
  });
  call.reply(echoes);
}

}  // namespace spindrift::control
