// Which code answers which request.
#include <fcntl.h>

#include "control/server.hpp"
#include "os/error.hpp"

namespace spindrift::control {

using queue::Operation;

Client& Server::Call::client() const {
  if (!peer.client) fail(EINVAL, "no device is open");
  return *peer.client;
}

Viewer Server::Call::viewer() const {
  return {peer.entrance, os::credentials_of(peer.socket->descriptor()).uid};
}

os::Descriptor Server::Call::take_descriptor(std::size_t index) const {
  return index < descriptors.size() ? std::move(descriptors[index]) : os::Descriptor{};
}

template <class Request>
void Server::Call::forward() const {
  reply(client().session().handle(queue::decode<Request>(body)));
}

void Server::dispatch(Operation operation, const Call& call) {
  Entrance& entrance = call.peer.entrance;
  switch (operation) {
    case Operation::open: return open(call);
    case Operation::add_arena:
      call.client().add_arena(call.take_descriptor(0));
      return call.reply(queue::Done{});
    case Operation::query_port: return call.forward<queue::QueryPort>();
    case Operation::create_domain: return call.forward<queue::CreateDomain>();
    case Operation::destroy_domain: return call.forward<queue::DestroyDomain>();
    case Operation::register_region: return call.forward<queue::RegisterRegion>();
    case Operation::deregister_region: return call.forward<queue::DeregisterRegion>();
    case Operation::create_event_channel: {
      const queue::Handle channel = call.client().create_channel();
      return call.reply(queue::Created{channel}, {call.client().channel_events(channel).get()});
    }
    case Operation::destroy_event_channel:
      call.client().destroy_channel(queue::decode<queue::DestroyEventChannel>(call.body).handle);
      return call.reply(queue::Done{});
    case Operation::create_completion_queue: return call.forward<queue::CreateCompletionQueue>();
    case Operation::destroy_completion_queue: return call.forward<queue::DestroyCompletionQueue>();
    case Operation::create_queue_pair: return create_queue_pair(call);
    case Operation::modify_queue_pair: return call.forward<queue::ModifyQueuePair>();
    case Operation::query_queue_pair: return call.forward<queue::QueryQueuePair>();
    case Operation::destroy_queue_pair: return call.forward<queue::DestroyQueuePair>();
    case Operation::reregister_region: return call.forward<queue::ReregisterRegion>();
    case Operation::locate_range: return call.forward<queue::LocateRange>();
    case Operation::create_window: return call.forward<queue::CreateWindow>();
    case Operation::destroy_window: return call.forward<queue::DestroyWindow>();
    case Operation::resize_completion_queue: return call.forward<queue::ResizeCompletionQueue>();
    case Operation::create_shared_queue: return call.forward<queue::CreateSharedQueue>();
    case Operation::modify_shared_queue: return call.forward<queue::ModifySharedQueue>();
    case Operation::query_shared_queue: return call.forward<queue::QuerySharedQueue>();
    case Operation::destroy_shared_queue: return call.forward<queue::DestroySharedQueue>();
    case Operation::open_xrc_domain: return open_xrc_domain(call);
    case Operation::close_xrc_domain: return call.forward<queue::CloseXrcDomain>();
    case Operation::open_queue_pair: return call.forward<queue::OpenQueuePair>();
    case Operation::change_membership: return call.forward<queue::ChangeMembership>();
    case Operation::open_cm_channel:
      return call.reply(queue::Done{}, {entrance.cm_channels().open().get()});
    case Operation::cm_command: {
      const auto response = entrance.cm_channels().execute(
          queue::decode<queue::CmCommand>(call.body), call.descriptors);
      call.descriptors.clear();  // first, so that the application's next close is the last
      return call.reply(response);
    }
    case Operation::read_usage: return call.reply(call.peer.usage);
    case Operation::take_lease:
      call.peer.has_lease = true;
      // In a tenant's namespace the number would be another process's.
      return call.reply(queue::TakeLease::Reply{entrance.tenant() != nullptr ? 0 : ::getpid()});
    case Operation::release_lease: return release_lease(call);
    case Operation::read_statistics: return read_statistics(call);
    case Operation::map_counters: return map_counters(call);
    case Operation::start_capture: return start_capture(call);
    case Operation::sound: return sound(call);
    case Operation::read_echoes: return read_echoes(call);
  }
  fail(EOPNOTSUPP, "unknown request");
}

void Server::open_xrc_domain(const Call& call) {
  std::optional<engine::DomainFile> file;
  if (const os::Descriptor given = call.take_descriptor(0)) {
    // A copy of the application's own descriptor would keep its locks alive.
    file = {os::id_of(given),
            os::Descriptor{::open(os::path_of(given.get()).c_str(), O_PATH | O_CLOEXEC)}};
  }
  call.reply(call.client().session().handle(queue::decode<queue::OpenXrcDomain>(call.body),
                                            std::move(file)));
}

}  // namespace spindrift::control
