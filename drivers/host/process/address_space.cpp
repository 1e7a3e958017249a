#include "host/process/address_space.hpp"

#include <unistd.h>

#include "host/process/process_space.hpp"
#include "memory/own_space.hpp"

namespace spindrift::host {

std::unique_ptr<memory::AddressSpace> open_address_space(control::Client::Opening& opening) {
  const ucred& peer = opening.peer;
  std::optional<ProcessSpace::ByPid> by_pid;
  if (is_as_privileged_as_us(peer.pid, peer.uid, peer.gid)) {
    by_pid = {peer.pid, opening.guard};
  }
  auto files = ProcessFiles::given(std::move(opening.memory), std::move(opening.maps));
  if (!files.memory)
    files = ProcessFiles::open(peer.pid, opening.first_arena, opening.arena_address);
  auto space = std::make_unique<ProcessSpace>(by_pid, std::move(files));
  if (peer.pid == ::getpid()) return std::make_unique<memory::OwnSpace>(std::move(space));
  return space;
}

}  // namespace spindrift::host
