#include "os/replacement.hpp"

#include <fcntl.h>
#include <sys/epoll.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "os/error.hpp"

namespace spindrift::os {
namespace {

struct Registration {
  int set;
  epoll_event event;
};

std::vector<Registration> registrations_of(int descriptor) {
  namespace fs = std::filesystem;
  std::vector<Registration> found;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator{"/proc/thread-self/fd", ignored}) {
    if (fs::read_symlink(entry.path(), ignored) != "anon_inode:[eventpoll]") continue;
    std::ifstream description{"/proc/thread-self/fdinfo" / entry.path().filename()};
    // "tfd: 5 events: 19 data: 7f00 ...", with the last two in hexadecimal.
    for (std::string line; std::getline(description, line);) {
      std::string label;
      int watched = -1;
      std::uint32_t events = 0;
      std::uint64_t data = 0;
      std::istringstream{line} >> label >> watched >> label >> std::hex >> events >> label >> data;
      if (line.starts_with("tfd:") && watched == descriptor)
        found.push_back({std::stoi(entry.path().filename()), {events, {.u64 = data}}});
    }
  }
  return found;
}

}  // namespace

void replace_file(int descriptor, const Descriptor& file) {
  std::vector<Registration> registrations = registrations_of(descriptor);
  check(::fcntl(file.get(), F_SETFL, ::fcntl(descriptor, F_GETFL)), "fcntl");
  const int flags = (::fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0;
  std::erase_if(registrations, [&](const Registration& each) {
    return ::epoll_ctl(each.set, EPOLL_CTL_DEL, descriptor, nullptr) != 0;
  });
  check(::dup3(file.get(), descriptor, flags), "dup3");
  for (Registration& each : registrations)
    ::epoll_ctl(each.set, EPOLL_CTL_ADD, descriptor, &each.event);
}

}  // namespace spindrift::os
