#include "control/cm_channels.hpp"

#include <sys/socket.h>

#include "abi/cm_abi.hpp"
#include "control/cm_commands.hpp"
#include "os/error.hpp"
#include "os/socket.hpp"

namespace spindrift::control {

void CmChannels::Channel::on_push() {
  if (std::exchange(is_readable_, true)) return;
  const char byte = 0;
  ::send(our_end_.descriptor().get(), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void CmChannels::Channel::update(const os::Descriptor& application_end) {
  if (!empty() || !std::exchange(is_readable_, false)) return;
  char byte = 0;
  ::recv(application_end.get(), &byte, 1, MSG_DONTWAIT);
}

os::Descriptor CmChannels::open(const Identity& opener) {
  auto [ours, theirs] = os::socket_pair();
  os::check(::fchmod(theirs.get(), abi::cm_channel_mode & ~S_IFMT), "fchmod");
  const auto [device, inode] = os::id_of(theirs);
  socket_device_ = device;
  require(channels_.try_emplace(inode, *this, opener, std::move(ours), inode).second, EBUSY);
  return std::move(theirs);
}

CmChannels::Channel& CmChannels::find(const os::Descriptor& application_end) {
  const auto [device, inode] = os::id_of(application_end);
  const auto found = channels_.find(inode);
  require(found != channels_.end() && device == socket_device_, EBADF);
  return found->second;
}

abi::CmCommand::Reply CmChannels::execute(const abi::CmCommand& command,
                                          std::span<const os::Descriptor> sockets) {
  require(!sockets.empty(), EMFILE);  // The kernel drops a descriptor that we have no room for.
  Channel& channel = find(sockets[0]);
  Channel* old = sockets.size() > 1 ? &find(sockets[1]) : nullptr;
  const auto response = execute_cm_command(manager_, channel, old, command.bytes);
  channel.update(sockets[0]);
  if (old != nullptr) old->update(sockets[1]);
  return response;
}

void CmChannels::reap() {
  for (auto closed = poller_.wait(Duration{}); !closed.empty(); closed = poller_.wait(Duration{})) {
    for (const epoll_event& event : closed) channels_.erase(ino_t{event.data.u64});
  }
}

}  // namespace spindrift::control
