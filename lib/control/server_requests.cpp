// Dispatches each request to the code that answers it.
#include <fcntl.h>

#include "control/server.hpp"
#include "os/error.hpp"

namespace spindrift::control {

using abi::Operation;

Client& Server::Call::client() const {
  if (!peer.client) fail(EINVAL, "no device is open");
  return *peer.client;
}

Viewer Server::Call::viewer() const {
  return {peer.listener, os::credentials_of(peer.socket->descriptor()).uid,
          peer.path_probe ? std::optional{peer.path_probe->peer()} : std::nullopt};
}

os::Descriptor Server::Call::take_descriptor(std::size_t index) const {
  return index < descriptors.size() ? std::move(descriptors[index]) : os::Descriptor{};
}

template <class Request>
void Server::Call::forward() const {
  reply(client().session().handle(abi::decode<Request>(body)));
}

void Server::dispatch(Operation operation, const Call& call) {
  ControlListener& listener = call.peer.listener;
  switch (operation) {
    case Operation::open: return open(call);
    case Operation::add_arena:
      call.client().add_arena(call.take_descriptor(0));
      return call.reply(abi::Done{});
    case Operation::query_port: return call.forward<abi::QueryPort>();
    case Operation::alloc_pd: return call.forward<abi::AllocPd>();
    case Operation::dealloc_pd: return call.forward<abi::DeallocPd>();
    case Operation::register_region: return call.forward<abi::RegisterRegion>();
    case Operation::deregister_region: return call.forward<abi::DeregisterRegion>();
    case Operation::create_event_channel: {
      const abi::Handle channel = call.client().create_channel();
      return call.reply(abi::Created{channel}, {call.client().channel_events(channel).get()});
    }
    case Operation::destroy_event_channel:
      call.client().destroy_channel(abi::decode<abi::DestroyEventChannel>(call.body).handle);
      return call.reply(abi::Done{});
    case Operation::create_completion_queue: return call.forward<abi::CreateCompletionQueue>();
    case Operation::destroy_completion_queue: return call.forward<abi::DestroyCompletionQueue>();
    case Operation::create_qp: return create_qp(call);
    case Operation::modify_qp: return call.forward<abi::ModifyQueuePair>();
    case Operation::query_qp: return call.forward<abi::QueryQueuePair>();
    case Operation::destroy_qp: return call.forward<abi::DestroyQueuePair>();
    case Operation::reregister_region: return call.forward<abi::ReregisterRegion>();
    case Operation::locate_range: return call.forward<abi::LocateRange>();
    case Operation::create_window: return call.forward<abi::CreateWindow>();
    case Operation::destroy_window: return call.forward<abi::DestroyWindow>();
    case Operation::resize_completion_queue: return call.forward<abi::ResizeCompletionQueue>();
    case Operation::create_srq: return call.forward<abi::CreateSrq>();
    case Operation::modify_srq: return call.forward<abi::ModifySrq>();
    case Operation::query_srq: return call.forward<abi::QuerySrq>();
    case Operation::destroy_srq: return call.forward<abi::DestroySrq>();
    case Operation::open_xrcd: return open_xrcd(call);
    case Operation::close_xrcd: return call.forward<abi::CloseXrcd>();
    case Operation::open_qp: return call.forward<abi::OpenQueuePair>();
    case Operation::change_membership: return call.forward<abi::ChangeMembership>();
    case Operation::open_cm_channel: {
      const Identity opener = Identity::of(call.peer.socket->descriptor());
      return call.reply(abi::Done{}, {listener.cm_channels().open(opener).get()});
    }
    case Operation::cm_command: {
      const auto response =
          listener.cm_channels().execute(abi::decode<abi::CmCommand>(call.body), call.descriptors);
      // Our copies close before the reply, so that the application's next close is the last.
      call.descriptors.clear();
      return call.reply(response);
    }
    case Operation::read_usage: return call.reply(call.peer.usage);
    case Operation::read_payload: return read_payload(call);
    case Operation::take_lease:
      take_lease(call.peer);
      // In a tenant's namespace the number would be another process's.
      return call.reply(abi::TakeLease::Reply{listener.tenant() != nullptr ? 0 : ::getpid()});
    case Operation::release_lease: return release_lease(call);
    case Operation::read_statistics: return read_statistics(call);
    case Operation::map_counters: return map_counters(call);
    case Operation::start_capture: return start_capture(call);
    case Operation::send_probes: return send_probes(call);
    case Operation::read_echoes: return read_echoes(call);
    case Operation::reload: return reload(call);
  }
  fail(EOPNOTSUPP, "unknown request");
}

void Server::open_xrcd(const Call& call) {
  finish_dropping(call.client().session().device());  // Their domains would still exist.
  std::optional<engine::XrcdFile> file;
  if (const os::Descriptor given = call.take_descriptor(0)) {
    // A copy of the application's own descriptor would keep its locks alive.
    file = {os::id_of(given),
            os::Descriptor{::open(os::path_of(given.get()).c_str(), O_PATH | O_CLOEXEC)}};
  }
  call.reply(
      call.client().session().handle(abi::decode<abi::OpenXrcd>(call.body), std::move(file)));
}

}  // namespace spindrift::control
