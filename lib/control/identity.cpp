#include "control/identity.hpp"

#include <sys/socket.h>

#include "os/error.hpp"
#include "os/socket.hpp"

namespace spindrift::control {

Identity Identity::of(const os::Descriptor& socket) {
  // A call with no room fails, and says how much the list needs.
  socklen_t size = 0;
  gid_t unused = 0;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, &unused, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (!groups.empty()) {
    os::check(::getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size),
              "getsockopt");
  }
  const ucred who = os::credentials_of(socket);
  groups.push_back(who.gid);
  return {who.uid, std::move(groups)};
}

}  // namespace spindrift::control
