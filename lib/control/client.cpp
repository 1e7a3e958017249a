#include "control/client.hpp"

#include <fmt/format.h>

#include "os/process.hpp"

namespace spindrift::control {
namespace {

constexpr std::size_t max_channels = 4096;
constexpr std::size_t max_arenas = 64;

std::uint32_t as_advertised(const Quota& quota) {
  return quota.limit() <= UINT32_MAX ? static_cast<std::uint32_t>(quota.limit()) : 0;
}

}  // namespace

abi::Open::Reply describe_to_opener(const engine::Device& device) {
  return {.guid = device.guid(),
          .cores = static_cast<std::uint32_t>(device.slices().size()),
          .lacks_multicast = device.has_multicast() ? 0U : 1U,
          .max_qps = as_advertised(device.quotas().qps),
          .max_regions = as_advertised(device.quotas().regions)};
}

Client::Client(const EventStream::OnBacklog& on_backlog, OpenAddressSpace open_space,
               Opening opening)
    : process_(opening.peer.pid),
      user_(opening.peer.uid),
      command_(os::name_of(process_)),
      failures_(opening.failures),
      on_backlog_(&on_backlog),
      async_events_(std::make_unique<EventStream>(sizeof(ib_uverbs_async_event_desc), on_backlog)),
      socket_quota_(opening.device.quotas().sockets),
      mapping_quota_(opening.device.quotas().mapped_bytes),
      session_(opening.device, open_space(opening), *this, map_arena(opening.first_arena)) {}

Client::Client(HostsOpening opening)
    : process_(opening.process),
      user_(opening.user),
      command_(std::move(opening.command)),
      failures_(opening.failures),
      hosts_events_(&opening.events),
      socket_quota_(opening.device.quotas().sockets),
      mapping_quota_(opening.device.quotas().mapped_bytes),
      session_(opening.host, opening.doorbell, *this) {}

std::span<std::byte> Client::map_arena(const os::Descriptor& file) {
  os::Mapping arena = os::Mapping::shared(file);
  require(arenas_.size() < max_arenas && arena.bytes().size() <= limits::arena_size, ENOMEM);
  // The first arena comes with the connection, which has been paid for.
  return socket_quota_.pay_for(arenas_.empty() ? 0 : 1, [&] {
    return mapping_quota_.pay_for(arena.bytes().size(),
                                  [&] { return arenas_.emplace_back(std::move(arena)).bytes(); });
  });
}

void Client::add_arena(const os::Descriptor& file) { session_.add_arena(map_arena(file)); }

abi::Handle Client::create_channel() {
  require(channels_.size() < max_channels, ENOMEM);
  do {
    ++last_channel_;
  } while (last_channel_ == 0 || last_channel_ == abi::no_handle ||
           channels_.find(last_channel_) != nullptr);
  return socket_quota_.pay_for(1, [this] {
    channels_.insert(last_channel_,
                     std::make_unique<EventStream>(sizeof(ib_uverbs_comp_event_desc), *on_backlog_),
                     [this] { session_.synchronize(); });
    return last_channel_;
  });
}

const os::Descriptor& Client::channel_events(abi::Handle channel) const {
  return channels_.find(channel)->application_end();
}

void Client::destroy_channel(abi::Handle channel) {
  require(channels_.find(channel) != nullptr, ENOENT);
  channels_.replace(channel, nullptr, [this] { session_.synchronize(); });
  socket_quota_.give_back(1);
}

void Client::flush_events() {
  async_events_->flush();
  channels_.for_each([](EventStream& stream) { stream.flush(); });
}

void Client::on_completion_event(abi::Handle channel, std::uint64_t cookie) {
  if (is_hosts()) return hosts_events_->on_completion_event(channel, cookie);
  if (EventStream* stream = channels_.find(channel)) stream->push({cookie, 0, 0});
}

void Client::on_async_event(ibv_event_type type, std::uint64_t cookie) {
  if (is_hosts()) return hosts_events_->on_async_event(type, cookie);
  async_events_->push({cookie, type, 0});
}

void Client::on_failure(const engine::QueuePairStatus& failed,
                        const transport::FailedRequest& request) noexcept {
  // A program that has ended takes its memory along, which is no fault of that memory's.
  if (session_.memory().is_gone()) return;
  try {
    const engine::Device& device = session_.device();
    const std::string holder =
        fmt::format("{}process {} ({})", is_hosts() ? "the host's " : "", process_, command_);
    if (failures_.add(device.config().name, holder, failed, request)) device.control().wake();
  } catch (const std::exception&) {
    return;  // A line in the log is not worth ending the engine for.
  }
}

abi::Destroyed Client::recall(abi::Handle channel, std::uint64_t cookie) {
  if (is_hosts()) return hosts_events_->recall(channel, cookie);
  EventStream* stream = channels_.find(channel);
  return {stream != nullptr ? stream->recall(cookie) : 0, async_events_->recall(cookie)};
}

}  // namespace spindrift::control
