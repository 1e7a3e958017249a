#include "control/cm_channel.hpp"

#include <sys/socket.h>

#include "os/error.hpp"
#include "os/socket.hpp"
#include "queue/cm_abi.hpp"

namespace spindrift::control {

std::array<os::Descriptor, 2> CmChannel::make_sockets() {
  auto ends = os::socket_pair();
  os::check(::fchmod(ends[1].get(), queue::cm_channel_mode & ~S_IFMT), "fchmod");
  return ends;
}

void CmChannel::on_push() {
  if (std::exchange(is_readable_, true)) return;
  const char byte = 0;
  ::send(our_end_.descriptor().get(), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void CmChannel::update(const os::Descriptor& application_end) {
  if (!empty() || !std::exchange(is_readable_, false)) return;
  char byte = 0;
  ::recv(application_end.get(), &byte, 1, MSG_DONTWAIT);
}

}  // namespace spindrift::control
