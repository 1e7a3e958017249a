#include "provider/verbs/userfault.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "os/alarm.hpp"
#include "os/blocked_signals.hpp"
#include "provider/verbs/memcheck.hpp"

namespace spindrift::verbs {
namespace {

os::Descriptor open_userfaultfd() {
  if (is_under_valgrind()) return {};  // It lacks the call, and would print a warning.
  constexpr std::uint64_t events =
      UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE;
  // From Linux 6.7 on, this lets any kind of mapping be watched.
  constexpr std::uint64_t wp_async = 1U << 15;
  for (const std::uint64_t features : {events | wp_async, events}) {
    os::Descriptor file{
        static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY))};
    uffdio_api api{UFFD_API, features, 0};
    if (!file || ::ioctl(file.get(), UFFDIO_API, &api) == 0) return file;
  }
  return {};
}

/// A program may end by ending each of its threads, and must not live on in ours.
bool is_last_thread() {
  std::array<char, 512> text{};
  const os::Descriptor file{::open("/proc/self/stat", O_RDONLY | O_CLOEXEC)};
  if (::read(file.get(), text.data(), text.size() - 1) <= 0) return false;
  // After the name come the state of the first thread, and 17 fields later the number of threads.
  const char* field = std::strrchr(text.data(), ')');
  if (field == nullptr || std::strncmp(field, ") Z", 3) != 0) return false;
  for (int count = 0; count < 18 && field != nullptr; ++count) field = std::strchr(field + 1, ' ');
  return field != nullptr && std::strncmp(field, " 2 ", 3) == 0;
}

}  // namespace

Userfault::Userfault(Listener& listener) : listener_(listener) {
  os::Descriptor file = open_userfaultfd();
  if (file) stop_ = os::Descriptor{::eventfd(0, EFD_CLOEXEC)};
  if (!stop_) return;
  descriptor_ = file.get();
  const os::BlockedSignals blocked;
  const auto read = [](void* self) -> void* {
    static_cast<Userfault*>(self)->read_until_stopped();
    return nullptr;
  };
  if (pthread_t reader{}; ::pthread_create(&reader, nullptr, read, this) == 0) {
    reader_ = reader;
    file.release();
  } else {
    descriptor_ = -1;
  }
}

Userfault::~Userfault() {
  if (!reader_) return;
  os::ring(stop_);
  ::pthread_join(*reader_, nullptr);
}

void Userfault::read_until_stopped() {
  constexpr int second = 1000;
  ::pthread_setname_np(::pthread_self(), "spindrift-pages");
  std::array<pollfd, 2> sources{{{descriptor_, POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  for (;;) {
    const int ready = ::poll(sources.data(), sources.size(), second);
    // A descriptor that the application has closed is no longer ours to close.
    if ((sources[0].revents & ~POLLIN) != 0) return descriptor_.store(-1);
    if (sources[1].revents != 0 || (ready == 0 && is_last_thread())) break;
    if (sources[0].revents != 0) listener_.on_events(*this);
  }
  // First, because a thread's end gives its stack back, which may be watched.
  ::close(descriptor_.exchange(-1));
}

bool Userfault::watch(AddressRange mapping) const {
  uffdio_register wanted{{mapping.start, mapping.size()}, UFFDIO_REGISTER_MODE_WP, 0};
  return descriptor_ >= 0 && ::ioctl(descriptor_, UFFDIO_REGISTER, &wanted) == 0;
}

bool Userfault::release(AddressRange mapping) const {
  // Older kernels would also take away another's, which cannot be registered for us.
  uffdio_range range{mapping.start, mapping.size()};
  return watch(mapping) && ::ioctl(descriptor_, UFFDIO_UNREGISTER, &range) == 0;
}

void Userfault::await_events() const {
  // This call looks at the count of such events before it looks at its argument.
  while (descriptor_ >= 0 && ::ioctl(descriptor_, UFFDIO_WRITEPROTECT, nullptr) != 0 &&
         errno == EAGAIN) {
    ::sched_yield();
  }
}

std::optional<Userfault::Event> Userfault::next() const {
  uffd_msg message{};
  if (::read(descriptor_, &message, sizeof message) != sizeof message) return {};
  if (message.event == UFFD_EVENT_REMAP) {
    const std::uint64_t from = message.arg.remap.from;
    return Event{{from, from + message.arg.remap.len}, true};
  }
  return Event{{message.arg.remove.start, message.arg.remove.end},
               message.event == UFFD_EVENT_UNMAP};
}

void Userfault::forsake() {
  if (const int inherited = descriptor_.exchange(-1); inherited >= 0) ::close(inherited);
  stop_ = {};
  reader_.reset();
}

}  // namespace spindrift::verbs
