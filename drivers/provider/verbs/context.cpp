#include "provider/verbs/context.hpp"

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdlib>
#include <memory>

#include "base/mistake.hpp"
#include "os/entropy.hpp"
#include "os/error.hpp"
#include "os/replacement.hpp"
#include "os/socket.hpp"
#include "provider/verbs/hooks.hpp"
#include "provider/verbs/opening.hpp"

namespace spindrift::verbs {
namespace {

/// See host/process/process_space.hpp. The address is ours to choose, so that it is random even in
/// a process whose layout is not.
os::Mapping map_guard() {
  constexpr std::uint64_t lowest = 1ULL << 33;
  constexpr std::uint64_t span = 1ULL << 38;  // within the smallest 64-bit address space
  const auto page = static_cast<std::size_t>(::getpagesize());
  const std::uint64_t hint = lowest + os::random_bits() % span / page * page;
  os::Mapping guard = os::Mapping::anonymous(page, reinterpret_cast<void*>(hint));
  os::check(::madvise(guard.bytes().data(), page, MADV_DONTFORK), "madvise");
  return guard;
}

constexpr std::size_t gate_offset = limits::cores * sizeof(abi::Doorbell);

ino_t inode_of(int descriptor) {
  struct stat status {};
  return ::fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

bool Context::is_configured() { return run_directory() != nullptr; }

Context::Context(ibv_context& exposed)
    : command_fd_(exposed.cmd_fd),
      opener_(::getpid()),
      connection_(Process::get().connect()),
      in_process_(Process::get().in_process),
      shared_arenas_(
          std::in_place,
          [this](const os::Descriptor& file) { call(abi::AddArena{}, std::array{file.get()}); }),
      guard_(map_guard()) {
  if (!has_shim()) {
    fail_because(ENODEV,
                 "libspindrift-shim.so is not preloaded; keep the LD_PRELOAD that `spindrift run` "
                 "or `spindrift env` sets");
  }
  const os::Descriptor arena = shared_arenas_->start(gate_offset + sizeof(abi::CopyGate));
  const std::span<std::byte> first = shared_arenas_->first();
  gate_ = reinterpret_cast<abi::CopyGate*>(&first[gate_offset]);
  abi::Open request{.guard = reinterpret_cast<std::uintptr_t>(guard_.bytes().data()),
                    .arena_address = reinterpret_cast<std::uintptr_t>(first.data())};
  std::string_view{exposed.device->name}.copy(request.device.data(), request.device.size() - 1);
  device_ = open_device(connection_, request, arena);
  wake_ = connection_.take_descriptor(0);
  os::Descriptor events = connection_.take_descriptor(1);
  if (device_.is_on_card()) move_to_card(connection_.take_descriptor(2));
  port_ = call(abi::QueryPort{});
  if (exposed.async_fd >= 0) {
    os::replace_file(exposed.async_fd, events);
  } else {
    exposed.async_fd = events.release();
  }
  async_events_ = exposed.async_fd;
  exposed.num_comp_vectors = 1;
}

void Context::move_to_card(os::Descriptor container) {
  // A card passes through no gate, so pollers watch one that never moves.
  static constinit abi::CopyGate unused{};
  gate_ = &unused;
  waiting_.never_nap();
  shared_arenas_.reset();
  const std::uint64_t start = device_.first_io_address;
  pinned_arenas_.emplace(pinner_.emplace(client::vfio_iommu(std::move(container)),
                                         AddressRange{start, start + device_.io_addresses}));
}

void Context::succeed(std::unique_ptr<Context> predecessor) {
  predecessor->async_events_ = -1;
  predecessor_ = std::move(predecessor);
}

Context::~Context() {
  if (pinner_) pinner_->forsake();  // The agent unmaps the window, and may then give it to another.
  if (::getpid() != opener_) {
    guard_.forget();  // A child never had the page, and may have put something else there.
    return;
  }
  const int socket = connection_.socket().get();
  char byte = 0;
  ::shutdown(socket, SHUT_WR);
  os::retrying([&] { return ::recv(socket, &byte, 1, 0); });
  if (in_process_ != nullptr) in_process_->on_close();
}

abi::QueryPort::Reply Context::port() {
  if (is_inherited()) return port_;
  const std::lock_guard lock{mutex_};
  return port_ = connection_.call(abi::QueryPort{});
}

void Context::require_opener() const {
  if (::getpid() != opener_) fail_because(EPERM, forked_child);
}

client::Arenas& Context::arenas() {
  require_opener();
  if (shared_arenas_) return *shared_arenas_;
  client::PinnedArenas& pinned = pinned_arenas_.value();
  pinned.pin_doorbell();
  return pinned;
}

client::Pinner& Context::pinner() {
  require_opener();
  return pinner_.value();
}

abi::Place Context::gate_place() { return {0, gate_offset}; }

PageWatch::Subscriber& Context::page_watch() {
  require_opener();
  const std::lock_guard lock{mutex_};
  if (page_watch_) return *page_watch_;
  return page_watch_.emplace(*gate_, connection_.socket().get());
}

void Context::add_object(const void* exposed, abi::Handle handle) {
  const std::lock_guard lock{Process::get().objects_mutex};
  objects_[exposed] = handle;
}

void Context::remove_object(const void* exposed) {
  const std::lock_guard lock{Process::get().objects_mutex};
  objects_.erase(exposed);
}

const Context* Context::owner_of(const void* exposed, abi::Handle handle) const {
  const std::lock_guard lock{Process::get().objects_mutex};
  for (const Context* each = this; each != nullptr; each = each->predecessor_.get()) {
    const auto found = each->objects_.find(exposed);
    if (found != each->objects_.end() && found->second == handle) return each;
  }
  return nullptr;
}

bool Context::has_lost_engine(std::chrono::milliseconds wait) {
  if (!flusher_.has_begun() && !os::has_hung_up(connection_.socket().get(), wait)) return false;
  flusher_.flush();
  return true;
}

bool Context::has_lost_engine_lately() {
  constexpr std::int64_t ticks_in_a_second = 8;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const std::int64_t tick =
      now.tv_sec * ticks_in_a_second + now.tv_nsec / (1'000'000'000 / ticks_in_a_second);
  if (tick == tick_of_last_check_.load(std::memory_order_relaxed) && !flusher_.has_begun())
    return false;
  tick_of_last_check_.store(tick, std::memory_order_relaxed);
  bool is_lost = false;
  const int error = errno;
  errno_of([&] { is_lost = has_lost_engine({}); });
  errno = error;
  return is_lost;
}

void Context::discard_events(int channel) const {
  if (!flusher_.has_begun()) return;
  for (const int stream : {async_events_.load(), channel}) {
    for (ib_uverbs_async_event_desc event{};
         ::recv(stream, &event, sizeof event, MSG_DONTWAIT) > 0;) {
    }
  }
}

bool Context::read_last_event(int descriptor, std::span<std::byte> event) {
  for (Context* each = this; each != nullptr && !each->is_inherited();
       each = each->predecessor_.get()) {
    if (each->read_own_last_event(descriptor, event)) return true;
  }
  return false;
}

bool Context::read_own_last_event(int descriptor, std::span<std::byte> event) {
  const bool is_async = descriptor == async_events_;
  if (!is_async) {
    const std::lock_guard lock{mutex_};
    const auto found = channels_.find(descriptor);
    if (found == channels_.end() || found->second.socket != inode_of(descriptor)) return false;
  }
  if (!has_lost_engine(engines_last_moments)) return false;
  // A completion event is the first field of this.
  const ibv_cq* queue = is_async ? nullptr : flusher_.take_completion_event(descriptor);
  const ib_uverbs_async_event_desc next{reinterpret_cast<std::uintptr_t>(queue),
                                        IBV_EVENT_DEVICE_FATAL, 0};
  // The kernel fails likewise once a device has been removed.
  require(is_async ? flusher_.take_fatal_event() : queue != nullptr, EIO);
  std::memcpy(event.data(), &next, std::min(event.size(), sizeof next));
  return true;
}

void Context::wake_engine() const { ::eventfd_write(wake_.get(), 1); }

os::Descriptor Context::create_channel() {
  require_opener();
  const std::lock_guard lock{mutex_};
  // Looking at them all costs as much as making them did.
  if (channels_.size() >= 2 * channels_found_open_) forget_closed_channels();
  abi::Handle handle = 0;
  try {
    handle = connection_.call(abi::CreateEventChannel{}).handle;
  } catch (const std::system_error&) {
    forget_closed_channels();  // They count against the engine's limits.
    handle = connection_.call(abi::CreateEventChannel{}).handle;
  }
  try {
    os::Descriptor events = connection_.take_descriptor(0);
    if (const auto closed = channels_.extract(events.get()))
      connection_.call(abi::DestroyEventChannel{closed.mapped().handle});
    channels_[events.get()] = {handle, inode_of(events.get())};
    return events;
  } catch (...) {
    connection_.call(abi::DestroyEventChannel{handle});
    throw;
  }
}

/// libibverbs closes a channel without telling its provider.
void Context::forget_closed_channels() {
  std::erase_if(channels_, [this](const auto& entry) {
    const auto& [descriptor, channel] = entry;
    if (inode_of(descriptor) == channel.socket) return false;
    connection_.call(abi::DestroyEventChannel{channel.handle});
    return true;
  });
  channels_found_open_ = channels_.size();
}

abi::Handle Context::channel_handle(const ibv_comp_channel& channel) {
  const std::lock_guard lock{mutex_};
  const auto found = channels_.find(channel.fd);
  if (found == channels_.end() || channel.context->cmd_fd != command_fd_) {
    fail_because(EINVAL, "the completion channel is of another ibv_context; make both on one");
  }
  return found->second.handle;
}

}  // namespace spindrift::verbs
