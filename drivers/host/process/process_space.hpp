// Another process's memory, reached by system calls.
//
// process_vm_readv and process_vm_writev move a whole batch in one call, but they go by pid, and
// would follow it through an exec or to its next owner. Each call therefore touches a guard first:
// a page that the client keeps at a random address and does not hand down to its children. In any
// other address space the call stops there, having copied nothing.
//
// Where those calls are refused or would be unsafe, the client's own /proc/self/mem serves. It is
// slower, and tied to the one address space. The kernel lets it pass any page's protection, as a
// debugger may, so each range is looked up in the process's map first.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <atomic>

#include "host/process/process_files.hpp"
#include "memory/address_space.hpp"
#include "os/descriptor.hpp"

namespace spindrift::host {

using transport::Copy;

class ProcessSpace final : public memory::AddressSpace {
 public:
  struct ByPid {
    pid_t process = 0;
    std::uint64_t guard = 0;
  };

  /// Throws EPERM if neither way works.
  ProcessSpace(std::optional<ByPid> by_pid, ProcessFiles files);

  Progress copy(std::span<const Copy> batch) override;
  std::string_view method() const override { return goes_by_pid() ? "process_vm" : "descriptor"; }

 private:
  class Ranges;
  enum class Direction : std::uint8_t { fetch, store };

  /// How far a system call got.
  struct Moved {
    enum class End : std::uint8_t { fault, put_off, gone };

    std::size_t bytes = 0;
    End if_short = End::fault;

    Progress stopped_at(std::size_t copy) const;
    /// Returns the progress of copies that lie end to end in the bytes that were moved.
    Progress of(std::span<const Copy> run) const;
  };

  bool goes_by_pid() const { return target_ && rest_from_pid_ == 0; }
  Progress execute_atomic(const Copy& atomic);
  Progress transfer(std::span<const Copy> run);

  // These three may stop early, with no fault, when the staging area is full.
  Progress fetch(std::span<const Copy> run);
  Progress store_by_pid(std::span<const Copy> run);
  Progress store_by_descriptor(std::span<const Copy> run);

  /// Gives nothing if the descriptor is to be tried instead.
  std::optional<Moved> move_by_pid(Direction direction, Ranges& local, Ranges& remote);
  /// `run` is what the ranges were made from.
  Moved move_by_descriptor(Direction direction, std::uint8_t* local, const Ranges& remote,
                           std::span<const Copy> run);
  /// Returns how many of the range's first bytes the process could read or write itself. `known` is
  /// the mapping that was last looked up.
  std::size_t permitted(Direction direction, AddressRange range, bool is_on_demand,
                        os::Vma& known) const;

  std::optional<ByPid> target_;
  // So many more batches go by descriptor after a refusal.
  std::atomic<unsigned> rest_from_pid_ = 0;
  ProcessFiles files_;
  bool can_query_map_;
};

/// Returns whether this process would gain nothing that the peer lacks by reaching into it by pid.
bool is_as_privileged_as_us(pid_t process, uid_t user, gid_t group);

}  // namespace spindrift::host
