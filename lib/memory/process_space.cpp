#include "memory/process_space.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <vector>

#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::memory {
namespace {

using Stop = AddressSpace::Progress::Stop;

constexpr std::size_t longest_run = IOV_MAX - 1;  // the guard takes one

/// No system has smaller pages.
constexpr std::uint64_t page_size = 4096;

/// The kernel's work is mostly for each range, so the pieces of a run pass through here as one.
/// It holds two runs, which still fit the second cache beside their buffers.
std::span<std::uint8_t> staging_area() {
  thread_local std::vector<std::uint8_t> area(std::size_t{128} << 10);
  return area;
}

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

/// Of copies that follow one another in what was moved.
AddressSpace::Progress progress_of(std::span<const Copy> run, std::optional<std::size_t> moved) {
  if (!moved) return {0, Stop::gone};
  AddressSpace::Progress progress;
  for (const Copy& copy : run) {
    if (*moved < copy.length) return {progress.finished, Stop::fault};
    *moved -= copy.length;
    ++progress.finished;
  }
  return progress;
}

bool is_process_memory(const os::Descriptor& file) {
  struct statfs filesystem {};
  std::error_code error;
  return ::fstatfs(file.get(), &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC &&
         std::filesystem::read_symlink(os::path_of(file.get()), error).filename() == "mem";
}

}  // namespace

/// On the stack, since several cores may be copying. The first place is the guard's.
class ProcessSpace::Ranges {
 public:
  void push_back(iovec range) { ranges_[++size_] = range; }
  iovec& back() { return ranges_[size_]; }
  std::span<const iovec> all() const { return {&ranges_[1], size_}; }
  std::span<const iovec> behind(iovec guard) {
    ranges_[0] = guard;
    return {ranges_.data(), size_ + 1};
  }

  /// Lengthens the last range if the copy continues the one before it.
  void add_remote(const Copy* before, const Copy& copy) {
    if (before != nullptr && continues(*before, copy)) {
      back().iov_len += copy.length;
    } else {
      push_back(remote_range(copy.address, copy.length));
    }
  }

 private:
  std::array<iovec, IOV_MAX> ranges_;
  std::size_t size_ = 0;
};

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
  if (is_fetch(run[0])) return fetch(run);
  return goes_by_pid_ ? store_by_pid(run) : store_by_descriptor(run);
}

AddressSpace::Progress ProcessSpace::fetch(std::span<const Copy> run) {
  const std::span area = staging_area();
  std::array<std::uint32_t, longest_run> places;
  Ranges remote;
  std::uint64_t start = 0;  // of the last range
  std::uint64_t end = 0;
  std::size_t staged = 0;
  std::size_t count = 0;
  for (const Copy& copy : run) {
    // Small messages often lie in one page. What is between them is as readable as they are.
    const bool joins = count > 0 && copy.address >= start &&
                       (copy.address <= end || copy.address / page_size == (end - 1) / page_size);
    const std::uint64_t from = joins ? end : copy.address;
    const std::size_t added = std::max(from, copy.address + copy.length) - from;
    if (staged + added > area.size()) break;
    if (!joins) remote.push_back(remote_range(start = from, 0));
    remote.back().iov_len += added;
    end = from + added;
    staged += added;
    places[count++] = static_cast<std::uint32_t>(staged - (end - copy.address));
  }

  Ranges local;
  local.push_back({area.data(), staged});
  auto moved = goes_by_pid_ ? move_by_pid(Direction::fetch, local, remote) : std::nullopt;
  if (!moved) moved = move_by_descriptor(Direction::fetch, area.data(), remote);
  if (!moved) return {0, Stop::gone};
  for (std::size_t index = 0; index < count; ++index) {
    const Copy& copy = run[index];
    if (places[index] + copy.length > *moved) return {index, Stop::fault};
    const wire::ByteView bytes = area.subspan(places[index], copy.length);
    if (copy.sum != nullptr) {
      wire::copy_and_sum(copy.local, bytes, *copy.sum);
    } else {
      std::memcpy(copy.local, bytes.data(), bytes.size());
    }
  }
  return {count};
}

AddressSpace::Progress ProcessSpace::store_by_pid(std::span<const Copy> run) {
  Ranges local;
  Ranges remote;
  const Copy* before = nullptr;
  for (const Copy& copy : run) {
    local.push_back({copy.local, copy.length});
    remote.add_remote(std::exchange(before, &copy), copy);
  }
  const auto moved = move_by_pid(Direction::store, local, remote);
  return moved ? progress_of(run, moved) : store_by_descriptor(run);
}

AddressSpace::Progress ProcessSpace::store_by_descriptor(std::span<const Copy> run) const {
  const std::span area = staging_area();
  Ranges remote;
  std::size_t staged = 0;
  std::size_t count = 0;
  for (; count < run.size() && staged + run[count].length <= area.size(); ++count) {
    const Copy& copy = run[count];
    std::memcpy(area.data() + staged, copy.local, copy.length);
    staged += copy.length;
    remote.add_remote(count > 0 ? &run[count - 1] : nullptr, copy);
  }
  return progress_of(run.first(count), move_by_descriptor(Direction::store, area.data(), remote));
}

std::optional<std::size_t> ProcessSpace::move_by_pid(Direction direction, Ranges& local,
                                                     Ranges& remote) {
  std::uint8_t guard_byte = 0;
  const std::span ours = local.behind({&guard_byte, 1});
  const std::span theirs = remote.behind(remote_range(target_.guard, 1));
  const auto call = direction == Direction::fetch ? ::process_vm_readv : ::process_vm_writev;
  const ssize_t moved =
      call(target_.process, ours.data(), ours.size(), theirs.data(), theirs.size(), 0);
  if (moved >= 1) return moved - 1;
  goes_by_pid_ = false;
  return {};
}

std::optional<std::size_t> ProcessSpace::move_by_descriptor(Direction direction,
                                                            std::uint8_t* local,
                                                            const Ranges& remote) const {
  if (!memory_) return {};
  const auto call = direction == Direction::fetch ? ::preadv : ::pwritev;
  std::size_t total = 0;
  for (std::span rest = remote.all(); !rest.empty();) {
    const auto start = reinterpret_cast<std::uintptr_t>(rest.front().iov_base);
    // The kernel finishes one local range before the next, so a last byte may join the call.
    std::array<iovec, 2> parts{};
    std::size_t count = 0;
    std::size_t wanted = 0;
    for (; count < parts.size() && !rest.empty() &&
           reinterpret_cast<std::uintptr_t>(rest.front().iov_base) == start + wanted;
         rest = rest.subspan(1)) {
      parts[count++] = {local + total + wanted, rest.front().iov_len};
      wanted += rest.front().iov_len;
    }
    const ssize_t moved =
        call(memory_.get(), parts.data(), static_cast<int>(count), static_cast<off_t>(start));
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
