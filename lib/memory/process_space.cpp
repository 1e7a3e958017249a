#include "memory/process_space.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <mutex>

#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::memory {
namespace {

using Stop = AddressSpace::Progress::Stop;

constexpr std::size_t longest_run = IOV_MAX - 1;  // the guard takes one

/// On the stack, since several cores may be copying.
class Ranges {
 public:
  void push_back(iovec range) { ranges_[size_++] = range; }
  iovec& back() { return ranges_[size_ - 1]; }
  const iovec* data() const { return ranges_.data(); }
  std::size_t size() const { return size_; }

 private:
  std::array<iovec, IOV_MAX> ranges_;
  std::size_t size_ = 0;
};

bool is_fetch(const Copy& copy) { return copy.kind == Copy::Kind::fetch; }

/// The kernel looks up pages once for each remote range, so fewer ranges are cheaper. It also
/// finishes one range before it begins the next, which is what puts a last byte last.
bool continues(const Copy& before, const Copy& copy) {
  return copy.address == before.address + before.length && copy.kind != Copy::Kind::store_last &&
         before.kind != Copy::Kind::store_last;
}

iovec remote_range(std::uint64_t address, std::size_t length) {
  return {reinterpret_cast<void*>(address), length};
}

bool is_process_memory(const os::Descriptor& file) {
  struct statfs filesystem {};
  std::error_code error;
  return ::fstatfs(file.get(), &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC &&
         std::filesystem::read_symlink(os::path_of(file.get()), error).filename() == "mem";
}

}  // namespace

bool is_as_privileged_as_us(pid_t process, uid_t user, gid_t group) {
  if (process <= 0 || user != ::geteuid() || group != ::getegid()) return false;
  const auto ours = os::effective_capabilities(0);
  const auto theirs = os::effective_capabilities(process);
  return ours && theirs && (*ours & ~*theirs) == 0;
}

ProcessSpace::ProcessSpace(std::optional<ByPid> by_pid, os::Descriptor memory)
    : target_(by_pid.value_or(ByPid{})),
      goes_by_pid_(by_pid.has_value()),
      memory_(std::move(memory)) {
  if (memory_ && !is_process_memory(memory_)) fail(EINVAL, "not a memory descriptor");
  std::uint8_t scratch = 0;
  if (goes_by_pid_) transfer(std::array{Copy{target_.guard, &scratch, 1, Copy::Kind::fetch}});
  if (!goes_by_pid_ && !memory_) fail(EPERM, "no way to reach the client's memory");
}

AddressSpace::Progress ProcessSpace::copy(std::span<const Copy> batch) {
  Progress total;
  while (total.finished < batch.size() && total.stop == Stop::none) {
    const auto rest = batch.subspan(total.finished);
    std::size_t run = 0;
    while (run < std::min(rest.size(), longest_run) && !is_atomic(rest[run]) &&
           is_fetch(rest[run]) == is_fetch(rest[0])) {
      ++run;
    }
    const Progress step = run == 0 ? execute_atomic(rest[0]) : transfer(rest.first(run));
    total = {total.finished + step.finished, step.stop};
  }
  return total;
}

/// Atomic among this engine's operations, which is what IBV_ATOMIC_HCA promises.
AddressSpace::Progress ProcessSpace::execute_atomic(const Copy& atomic) {
  // One for all applications, because they may share the memory.
  static std::mutex among_cores;
  const std::lock_guard lock{among_cores};
  auto& original = static_cast<transport::AtomicOperands*>(atomic.local)->original;
  const Progress read =
      transfer(std::array{Copy{atomic.address, &original, atomic.length, Copy::Kind::fetch}});
  auto result = read.stop == Stop::none ? atomic_result(atomic) : std::nullopt;
  if (!result) return read;
  return transfer(std::array{Copy{atomic.address, &*result, atomic.length, Copy::Kind::store}});
}

AddressSpace::Progress ProcessSpace::transfer(std::span<const Copy> run) {
  std::optional<std::size_t> moved;
  if (goes_by_pid_) {
    moved = transfer_by_pid(run);
    if (!moved) goes_by_pid_ = false;
  }
  if (!moved) moved = transfer_by_descriptor(run);
  if (!moved) return {0, Stop::gone};
  Progress progress;
  for (const Copy& copy : run) {
    if (*moved < copy.length) return {progress.finished, Stop::fault};
    *moved -= copy.length;
    ++progress.finished;
  }
  return progress;
}

std::optional<std::size_t> ProcessSpace::transfer_by_pid(std::span<const Copy> run) const {
  std::uint8_t guard_byte = 0;
  Ranges local;
  Ranges remote;
  local.push_back({&guard_byte, 1});
  remote.push_back(remote_range(target_.guard, 1));
  for (std::size_t index = 0; index < run.size(); ++index) {
    const Copy& copy = run[index];
    local.push_back({copy.local, copy.length});
    if (index > 0 && continues(run[index - 1], copy)) {
      remote.back().iov_len += copy.length;
    } else {
      remote.push_back(remote_range(copy.address, copy.length));
    }
  }
  const auto call = is_fetch(run[0]) ? ::process_vm_readv : ::process_vm_writev;
  const ssize_t moved =
      call(target_.process, local.data(), local.size(), remote.data(), remote.size(), 0);
  if (moved < 1) return {};
  return moved - 1;
}

std::optional<std::size_t> ProcessSpace::transfer_by_descriptor(std::span<const Copy> run) const {
  if (!memory_) return {};
  const auto call = is_fetch(run[0]) ? ::preadv : ::pwritev;
  std::size_t total = 0;
  for (std::size_t index = 0; index < run.size();) {
    const auto offset = static_cast<off_t>(run[index].address);
    std::size_t wanted = 0;
    Ranges local;
    // The kernel treats each local range of this file separately, so a last byte may join in.
    do {
      local.push_back({run[index].local, run[index].length});
      wanted += run[index++].length;
    } while (index < run.size() &&
             run[index].address == run[index - 1].address + run[index - 1].length);
    const ssize_t moved = call(memory_.get(), local.data(), static_cast<int>(local.size()), offset);
    total += static_cast<std::size_t>(std::max<ssize_t>(moved, 0));
    if (moved == static_cast<ssize_t>(wanted)) continue;
    // A bad address gives an error, and an address space that has gone gives end of file.
    std::uint8_t byte = 0;
    if (::pread(memory_.get(), &byte, 1, 0) == 0) return {};
    break;
  }
  return total;
}

}  // namespace spindrift::memory
