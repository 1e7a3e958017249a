#include "agent/server/cm_channels.hpp"

#include <sys/socket.h>

#include "abi/cm_abi.hpp"
#include "os/error.hpp"
#include "os/socket.hpp"

namespace spindrift::agent {

os::Descriptor CmChannels::open() {
  auto [ours, theirs] = os::socket_pair();
  os::check(::fchmod(theirs.get(), abi::cm_channel_mode & ~S_IFMT), "fchmod");
  const os::FileId id = os::id_of(theirs);
  require(!numbers_.contains(id), EBUSY);
  do {
    ++last_;
  } while (last_ == 0 || channels_.contains(last_));
  channels_.try_emplace(last_, poller_, std::move(ours), last_, id);
  numbers_[id] = last_;
  return std::move(theirs);
}

CmChannels::Number CmChannels::find(const os::Descriptor& application_end) const {
  const auto found = numbers_.find(os::id_of(application_end));
  require(found != numbers_.end(), EBADF);
  return found->second;
}

void CmChannels::set_filled(Number number, bool is_filled) {
  const auto found = channels_.find(number);
  if (found == channels_.end()) return;
  Channel& channel = found->second;
  channel.is_filled = is_filled;
  if (!is_filled || std::exchange(channel.is_readable, true)) return;
  const char byte = 0;
  ::send(channel.our_end.descriptor().get(), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void CmChannels::update(Number number, const os::Descriptor& application_end) {
  const auto found = channels_.find(number);
  if (found == channels_.end()) return;
  Channel& channel = found->second;
  if (channel.is_filled || !std::exchange(channel.is_readable, false)) return;
  char byte = 0;
  ::recv(application_end.get(), &byte, 1, MSG_DONTWAIT);
}

std::vector<CmChannels::Number> CmChannels::reap() {
  std::vector<Number> gone;
  for (auto closed = poller_.wait(Duration{}); !closed.empty(); closed = poller_.wait(Duration{})) {
    for (const epoll_event& event : closed) {
      const Number number = gone.emplace_back(static_cast<Number>(event.data.u64));
      numbers_.erase(channels_.at(number).application_end);
      channels_.erase(number);
    }
  }
  return gone;
}

void CmChannels::close_all() {
  channels_.clear();
  numbers_.clear();
}

}  // namespace spindrift::agent
