#include "host/process/process_space.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <mutex>

#include "abi/page_map.hpp"
#include "base/limits.hpp"
#include "os/error.hpp"
#include "os/process.hpp"

namespace spindrift::host {
namespace {

using Stop = memory::AddressSpace::Progress::Stop;

constexpr std::size_t max_run = IOV_MAX - 1;  // The guard takes one of the ranges.

constexpr std::uint64_t page_size = abi::PageMap::page_size;

/// After a refusal, so many batches go by descriptor before the pid is tried again.
constexpr unsigned batches_of_rest = 256;

/// The kernel's work is mostly for each range, so the pieces of a run pass through here as one.
/// It holds two runs, which still fit the second cache beside their buffers.
class StagingArea : NonMovable {
 public:
  StagingArea() {
    // Starting from the CPU's number keeps an area in one cache.
    for (auto index = static_cast<unsigned>(::sched_getcpu()); slot_ == nullptr; ++index) {
      Slot& slot = slots[index % slots.size()];
      if (!slot.is_taken.exchange(true, std::memory_order_acquire)) slot_ = &slot;
    }
  }
  ~StagingArea() { slot_->is_taken.store(false, std::memory_order_release); }

  std::span<std::uint8_t> bytes() const { return slot_->bytes; }

 private:
  struct Slot {
    alignas(64) std::array<std::uint8_t, std::size_t{128} << 10> bytes;
    std::atomic<bool> is_taken;
  };

  /// The slots are static, because a copy may not allocate. Unused ones take no memory.
  static inline std::array<Slot, limits::cores> slots;
  Slot* slot_ = nullptr;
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

}  // namespace

ProcessSpace::Progress ProcessSpace::Moved::stopped_at(std::size_t copy) const {
  if (if_short == End::gone) return {0, Stop::gone};
  return {copy, if_short == End::fault ? Stop::fault : Stop::none};
}

ProcessSpace::Progress ProcessSpace::Moved::of(std::span<const Copy> run) const {
  std::size_t left = bytes;
  for (std::size_t index = 0; index < run.size(); left -= run[index++].length) {
    if (left < run[index].length) return stopped_at(index);
  }
  return {run.size()};
}

/// A list of ranges lives on the stack, since several cores may be copying. Its first place is kept
/// for the guard.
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

ProcessSpace::ProcessSpace(std::optional<ByPid> by_pid, ProcessFiles files)
    : target_(by_pid),
      files_(std::move(files)),
      can_query_map_(files_.map.query(0).outcome != os::MemoryMap::Outcome::unknown) {
  std::uint8_t scratch = 0;
  if (target_) transfer(std::array{Copy{target_->guard, &scratch, 1, Copy::Kind::fetch}});
  if (!goes_by_pid() && !files_.memory) fail(EPERM, "no way to reach the client's memory");
}

ProcessSpace::Progress ProcessSpace::copy(std::span<const Copy> batch) {
  Progress total;
  while (total.finished < batch.size() && total.stop == Stop::none) {
    const auto rest = batch.subspan(total.finished);
    std::size_t run = 0;
    while (run < std::min(rest.size(), max_run) && !memory::is_atomic(rest[run]) &&
           is_fetch(rest[run]) == is_fetch(rest[0])) {
      ++run;
    }
    const Progress step = run == 0 ? execute_atomic(rest[0]) : transfer(rest.first(run));
    total = {total.finished + step.finished, step.stop};
    if (step.finished == 0) break;
  }
  return total;
}

/// The operation is atomic only among this engine's own, which is what IBV_ATOMIC_HCA promises.
ProcessSpace::Progress ProcessSpace::execute_atomic(const Copy& atomic) {
  // Applications may share memory, at different addresses but at one place in a page. A holder of
  // the lock may be stalled on its client's memory, so a core that finds it taken tries later.
  constexpr std::size_t line = 64;
  static std::array<std::mutex, 4096 / line> locks;
  const std::unique_lock lock{locks[atomic.address / line % locks.size()], std::try_to_lock};
  if (!lock) return {};
  if (atomic.kind == Copy::Kind::atomic_write) return transfer({&atomic, 1});
  auto& original = static_cast<transport::AtomicOperands*>(atomic.local)->original;
  const Progress read =
      transfer(std::array{Copy{atomic.target(), &original, atomic.length, Copy::Kind::fetch}});
  auto result = read.finished == 1 ? memory::atomic_result(atomic) : std::nullopt;
  if (!result) return read;
  return transfer(std::array{Copy{atomic.target(), &*result, atomic.length, Copy::Kind::store}});
}

ProcessSpace::Progress ProcessSpace::transfer(std::span<const Copy> run) {
  if (is_fetch(run[0])) return fetch(run);
  return goes_by_pid() ? store_by_pid(run) : store_by_descriptor(run);
}

ProcessSpace::Progress ProcessSpace::fetch(std::span<const Copy> run) {
  const StagingArea staging;
  const std::span area = staging.bytes();
  std::array<std::uint32_t, max_run> places;
  Ranges remote;
  std::uint64_t start = 0;  // The last range starts here.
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
  auto moved = goes_by_pid() ? move_by_pid(Direction::fetch, local, remote) : std::nullopt;
  if (!moved) moved = move_by_descriptor(Direction::fetch, area.data(), remote, run.first(count));
  for (std::size_t index = 0; index < count; ++index) {
    const Copy& copy = run[index];
    if (places[index] + copy.length > moved->bytes) return moved->stopped_at(index);
    const wire::ByteView bytes = area.subspan(places[index], copy.length);
    if (copy.sum != nullptr) {
      wire::copy_and_sum(copy.local, bytes, *copy.sum);
    } else {
      std::memcpy(copy.local, bytes.data(), bytes.size());
    }
  }
  return {count};
}

ProcessSpace::Progress ProcessSpace::store_by_pid(std::span<const Copy> run) {
  Ranges local;
  Ranges remote;
  const Copy* before = nullptr;
  for (const Copy& copy : run) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it is only read
    local.push_back({const_cast<void*>(copy.source()), copy.length});
    remote.add_remote(std::exchange(before, &copy), copy);
  }
  const auto moved = move_by_pid(Direction::store, local, remote);
  return moved ? moved->of(run) : store_by_descriptor(run);
}

ProcessSpace::Progress ProcessSpace::store_by_descriptor(std::span<const Copy> run) {
  const StagingArea staging;
  const std::span area = staging.bytes();
  Ranges remote;
  std::size_t staged = 0;
  std::size_t count = 0;
  for (; count < run.size() && staged + run[count].length <= area.size(); ++count) {
    const Copy& copy = run[count];
    std::memcpy(area.data() + staged, copy.source(), copy.length);
    staged += copy.length;
    remote.add_remote(count > 0 ? &run[count - 1] : nullptr, copy);
  }
  run = run.first(count);
  return move_by_descriptor(Direction::store, area.data(), remote, run).of(run);
}

std::optional<ProcessSpace::Moved> ProcessSpace::move_by_pid(Direction direction, Ranges& local,
                                                             Ranges& remote) {
  std::uint8_t guard_byte = 0;
  const ByPid target = target_.value_or(ByPid{});
  const std::span ours = local.behind({&guard_byte, 1});
  const std::span theirs = remote.behind(remote_range(target.guard, 1));
  const auto call = direction == Direction::fetch ? ::process_vm_readv : ::process_vm_writev;
  const ssize_t moved =
      call(target.process, ours.data(), ours.size(), theirs.data(), theirs.size(), 0);
  if (moved >= 1) return Moved{static_cast<std::size_t>(moved - 1)};
  if (errno != ENOMEM && errno != EINTR && errno != EAGAIN) {
    rest_from_pid_ = batches_of_rest;
  } else if (!files_.memory) {
    return Moved{0, Moved::End::put_off};
  }
  return {};
}

std::size_t ProcessSpace::permitted(Direction direction, AddressRange range, bool is_on_demand,
                                    os::Vma& known) const {
  // Regions that are not on demand had their rights checked when they were registered, and lose the
  // pages that leave. A second look at their stores is worth a query, but not a scan.
  const bool is_store = direction == Direction::store;
  if (!files_.map || !(is_on_demand || (is_store && can_query_map_))) return range.size();
  for (std::uint64_t at = range.start; at < range.end; at = known.range.end) {
    if (!known.range.contains(at)) {
      const auto [outcome, vma] = files_.map.find(at);
      known = outcome == os::MemoryMap::Outcome::found ? vma : os::Vma{};
    }
    if (!(is_store ? known.is_writable : known.is_readable)) return at - range.start;
  }
  return range.size();
}

ProcessSpace::Moved ProcessSpace::move_by_descriptor(Direction direction, std::uint8_t* local,
                                                     const Ranges& remote,
                                                     std::span<const Copy> run) {
  if (!files_.memory) return {0, Moved::End::gone};
  if (const unsigned rest = rest_from_pid_; rest > 0) rest_from_pid_ = rest - 1;
  const bool is_on_demand = std::ranges::count(run, nullptr, &Copy::region) > 0;
  const auto call = direction == Direction::fetch ? ::preadv : ::pwritev;
  os::Vma known;
  std::size_t total = 0;
  for (std::span rest = remote.all(); !rest.empty();) {
    const auto start = reinterpret_cast<std::uintptr_t>(rest.front().iov_base);
    // The kernel finishes one local range before the next, so a WRITE's tail may join the call.
    std::array<iovec, 4> parts{};
    std::size_t count = 0;
    std::size_t wanted = 0;
    for (; count < parts.size() && !rest.empty() &&
           reinterpret_cast<std::uintptr_t>(rest.front().iov_base) == start + wanted;
         rest = rest.subspan(1)) {
      parts[count++] = {local + total + wanted, rest.front().iov_len};
      wanted += rest.front().iov_len;
    }
    std::size_t room = permitted(direction, {start, start + wanted}, is_on_demand, known);
    for (iovec& part : parts) room -= part.iov_len = std::min(part.iov_len, room);
    const ssize_t moved =
        call(files_.memory.get(), parts.data(), static_cast<int>(count), static_cast<off_t>(start));
    if (moved < 0 && errno == ENOMEM) return {total, Moved::End::put_off};
    total += static_cast<std::size_t>(std::max<ssize_t>(moved, 0));
    if (moved == static_cast<ssize_t>(wanted)) continue;
    // A bad address gives an error, and an address space that has gone gives end of file.
    std::uint8_t byte = 0;
    if (::pread(files_.memory.get(), &byte, 1, 0) == 0) return {0, Moved::End::gone};
    break;
  }
  return {total};
}

}  // namespace spindrift::host
