#include "fabric/trunk.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "os/error.hpp"

namespace spindrift::fabric {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t line = 64;
constexpr std::size_t ring_size = 1 << 20;
constexpr std::size_t max_frame = wire::buffer_room;
/// A reader that is only kept off its core comes back sooner than this.
constexpr Duration patience = 200ms;

enum class Use : std::uint8_t { read, write };

/// A frame's, which precedes it. It is 0 where the next one will go.
using Length = std::uint64_t;

constexpr std::size_t room_for(Length length) {
  return (sizeof(Length) + length + line - 1) / line * line;
}

Duration monotonic_time() { return std::chrono::steady_clock::now().time_since_epoch(); }
fs::path bell_path(const fs::path& directory, std::size_t host) {
  return directory / ("bell" + std::to_string(host));
}

os::Descriptor open_to_share(const fs::path& path) {
  return os::Descriptor{
      os::check(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC), path.c_str())};
}

struct flock lock_of(HostId host, short type) {
  struct flock range {};
  range.l_type = type;
  range.l_start = static_cast<off_t>(host);
  range.l_len = 1;
  return range;
}

}  // namespace

struct Trunk::Header {
  /// Only their host writes them, so a sender that is killed cannot take a wake-up with it.
  struct alignas(line) Sleeps {
    std::atomic<std::uint64_t> count;
  };

  Duration created;
  std::array<Sleeps, max_hosts> sleeps;
};

struct Trunk::Ring {
  /// A frame that starts near the end runs on past it, rather than wrap.
  std::uint8_t* frame_at(std::uint64_t position) {
    return &bytes[position % ring_size + sizeof(Length)];
  }
  std::atomic_ref<Length> length_at(std::uint64_t position) {
    return std::atomic_ref{*reinterpret_cast<Length*>(&bytes[position % ring_size])};
  }
  /// A few lines, some way ahead.
  template <Use ForUse>
  void prefetch(std::uint64_t position) {
    for (std::size_t ahead = 8; ahead < 11; ++ahead) {
      __builtin_prefetch(&bytes[(position + ahead * line) % ring_size], static_cast<int>(ForUse));
    }
  }
  /// Where the next frame will go, while nobody is writing.
  std::uint64_t end() {
    std::uint64_t position = read;
    while (const Length length = length_at(position)) position += room_for(length);
    return position;
  }

  alignas(line) std::atomic<std::uint64_t> read;
  alignas(line) std::array<std::uint8_t, ring_size + room_for(max_frame)> bytes;
};

os::Descriptor Trunk::create(const fs::path& directory, std::uint32_t hosts) {
  require(hosts <= max_hosts, EINVAL);
  os::Descriptor file =
      os::create_shared_memory("spindrift-trunk", sizeof(Header) + sizeof(Ring) * hosts * hosts);
  reinterpret_cast<Header*>(os::Mapping::shared(file).bytes().data())->created = monotonic_time();
  for (std::size_t host = 0; host < hosts; ++host) {
    os::check(::mkfifo(bell_path(directory, host).c_str(), 0600), "mkfifo");
  }
  return file;
}

Trunk::Trunk(os::Descriptor file, const fs::path& directory, std::uint32_t hosts)
    : file_(std::move(file)), memory_(os::Mapping::shared(file_)), seat_(hosts) {
  require(memory_.bytes().size() == sizeof(Header) + sizeof(Ring) * hosts * hosts, EINVAL);
  for (std::size_t host = 0; host < hosts; ++host)
    hosts_.push_back({open_to_share(bell_path(directory, host))});
}

Trunk::Header& Trunk::header() const { return *reinterpret_cast<Header*>(memory_.bytes().data()); }

Trunk::Ring& Trunk::ring(std::size_t from, std::size_t to) const {
  return reinterpret_cast<Ring*>(&header() + 1)[to * hosts_.size() + from];
}

Duration Trunk::age() const { return monotonic_time() - header().created; }

// ---- Claims

bool Trunk::set_lock(HostId host, short type) const {
  struct flock range = lock_of(host, type);
  const int result = ::fcntl(file_.get(), F_SETLK, &range);
  if (result < 0 && errno != EAGAIN && errno != EACCES && type != F_UNLCK)
    os::check(result, "cannot lock the trunk");
  return result == 0;
}

std::optional<pid_t> Trunk::holder_of(HostId host) const {
  struct flock range = lock_of(host, F_WRLCK);
  os::check(::fcntl(file_.get(), F_GETLK, &range), "fcntl");
  return range.l_type != F_UNLCK ? std::optional{range.l_pid} : std::nullopt;
}

bool Trunk::claim(HostId host) {
  if (holds(host)) return true;
  if (!set_lock(host, F_WRLCK)) return false;
  const auto index = static_cast<std::size_t>(host);
  hosts_[index].is_held = true;
  // What is waiting was meant for an earlier holder.
  for (std::size_t from = 0; from < hosts_.size(); ++from)
    ring(from, index).read = ring(from, index).end();
  take_seat();
  return true;
}

void Trunk::release(HostId host) {
  if (!std::exchange(hosts_[static_cast<std::size_t>(host)].is_held, false)) return;
  take_seat();
  set_lock(host, F_UNLCK);
}

void Trunk::take_seat() {
  seat_ = std::ranges::find_if(hosts_, &Host::is_held) - hosts_.begin();
  for (std::size_t to = 0; seat_ < hosts_.size() && to < hosts_.size(); ++to) {
    hosts_[to].known_read = ring(seat_, to).read;
    hosts_[to].written = ring(seat_, to).end();
    hosts_[to].full_since = never;
    hosts_[to].first_length = 0;
  }
}

// ---- Frames

Trunk::Outcome Trunk::send(HostId to, wire::ByteView frame, Instant now) {
  if (seat_ == hosts_.size() || frame.empty() || frame.size() > max_frame) return Outcome::dropped;
  Host& host = hosts_[static_cast<std::size_t>(to)];
  Ring& way = ring(seat_, static_cast<std::size_t>(to));
  const std::uint64_t next = host.written + room_for(frame.size());
  if (next + line - host.known_read > ring_size) {
    const std::uint64_t read = way.read.load(std::memory_order_acquire);
    if (std::exchange(host.known_read, read) != read) host.full_since = never;
    if (next + line - read > ring_size) {
      host.full_since = std::min(host.full_since, now);
      return now - host.full_since < patience ? Outcome::wait : Outcome::dropped;
    }
  }
  std::memcpy(way.frame_at(host.written), frame.data(), frame.size());
  way.length_at(next).store(0, std::memory_order_relaxed);
  if (host.first_length == 0) {
    host.first_length = frame.size();
    host.first = host.written;
  } else {
    way.length_at(host.written).store(frame.size(), std::memory_order_relaxed);
  }
  host.written = next;
  way.prefetch<Use::write>(next);
  return Outcome::sent;
}

void Trunk::flush() {
  for (std::size_t to = 0; to < hosts_.size(); ++to) {
    Host& host = hosts_[to];
    if (host.first_length == 0) continue;
    ring(seat_, to)
        .length_at(host.first)
        .store(std::exchange(host.first_length, 0), std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const std::uint64_t sleep = header().sleeps[to].count.load(std::memory_order_relaxed);
    if (std::exchange(host.sleep_rung, sleep) == sleep) continue;
    // A bell that is full has been rung enough.
    [[maybe_unused]] const ssize_t rung = ::write(host.bell.get(), "", 1);
  }
}

std::size_t Trunk::receive(HostId host, wire::PacketPool& pool, std::span<wire::Packet> frames) {
  std::size_t count = 0;
  for (std::size_t tried = 0; tried < hosts_.size() && count < frames.size(); ++tried) {
    if (++turn_ == hosts_.size()) turn_ = 0;
    Ring& way = ring(turn_, static_cast<std::size_t>(host));
    const std::uint64_t start = way.read.load(std::memory_order_relaxed);
    std::uint64_t position = start;
    while (count < frames.size()) {
      const Length length = way.length_at(position).load(std::memory_order_acquire);
      if (length == 0) break;
      // Each length leads to the next, so without this small frames would miss the cache one by
      // one.
      if (count > 0) way.prefetch<Use::read>(position + room_for(length));
      frames[count] = pool.copy_of({way.frame_at(position), std::min<Length>(length, max_frame)});
      if (frames[count]) ++count;
      position += room_for(length);
    }
    if (position != start) way.read.store(position, std::memory_order_release);
  }
  return count;
}

bool Trunk::fall_asleep() {
  for (std::size_t to = 0; to < hosts_.size(); ++to) {
    if (!hosts_[to].is_held) continue;
    std::array<char, 4096> rings;
    [[maybe_unused]] const ssize_t heard =
        ::read(hosts_[to].bell.get(), rings.data(), rings.size());
    ++header().sleeps[to].count;
    for (std::size_t from = 0; from < hosts_.size(); ++from) {
      if (Ring& way = ring(from, to); way.length_at(way.read) != 0) return false;
    }
  }
  return true;
}

}  // namespace spindrift::fabric
