// Another process's memory, reached by system calls.
//
// process_vm_readv and process_vm_writev move a whole batch in one call, but they go by pid, and
// would follow it through an exec or to its next owner. Each call therefore touches a guard first:
// a page that the client keeps at a random address and does not hand down to its children. In any
// other address space the call stops there, having copied nothing.
//
// Where those calls are refused or would be unsafe, the client's own /proc/self/mem serves. It is
// slower, and tied to the one address space.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <atomic>

#include "memory/address_space.hpp"
#include "os/descriptor.hpp"

namespace spindrift::memory {

class ProcessSpace final : public AddressSpace {
 public:
  struct ByPid {
    pid_t process = 0;
    std::uint64_t guard = 0;
  };

  /// Throws EPERM if neither way works, and EINVAL if the descriptor is not a process's memory.
  ProcessSpace(std::optional<ByPid> by_pid, os::Descriptor memory);

  Progress copy(std::span<const Copy> batch) override;
  std::string_view method() const override { return goes_by_pid_ ? "process_vm" : "descriptor"; }

 private:
  class Ranges;
  enum class Direction : std::uint8_t { fetch, store };

  Progress execute_atomic(const Copy& atomic);
  Progress transfer(std::span<const Copy> run);
  // These three may stop early, with no fault, when the staging area is full.
  Progress fetch(std::span<const Copy> run);
  Progress store_by_pid(std::span<const Copy> run);
  Progress store_by_descriptor(std::span<const Copy> run) const;
  // These give the bytes moved, or nothing if that way no longer leads to the address space.
  std::optional<std::size_t> move_by_pid(Direction direction, Ranges& local, Ranges& remote);
  std::optional<std::size_t> move_by_descriptor(Direction direction, std::uint8_t* local,
                                                const Ranges& remote) const;

  ByPid target_;
  std::atomic<bool> goes_by_pid_;
  os::Descriptor memory_;
};

/// Whether this process would gain nothing that the peer lacks by reaching into it by pid.
bool is_as_privileged_as_us(pid_t process, uid_t user, gid_t group);

}  // namespace spindrift::memory
