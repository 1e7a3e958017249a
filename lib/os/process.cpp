#include "os/process.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <malloc.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

namespace spindrift::os {

namespace {

/// The first number on a line of the process's status.
std::optional<unsigned long> status_field(pid_t process, std::string_view label) {
  std::ifstream status{"/proc/" + std::to_string(process) + "/status"};
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return std::stoul(line.substr(label.size()));
  }
  return {};
}

std::uint64_t inode_of(const char* path) {
  struct stat status {};
  return ::stat(path, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

pid_t parent_of(pid_t process) {
  return static_cast<pid_t>(status_field(process, "PPid:").value_or(0));
}

std::vector<pid_t> lineage_of(pid_t process) {
  std::vector<pid_t> lineage;
  while (process > 0 && std::ranges::count(lineage, process) == 0) {
    const pid_t parent = parent_of(process);
    if (parent == 0 && !lineage.empty() && parent_of(lineage.back()) != process) {
      // This ancestor has just ended, so the walk goes on from its child's new parent.
      process = lineage.back();
      lineage.pop_back();
    } else {
      lineage.push_back(std::exchange(process, parent));
    }
  }
  return lineage;
}

std::optional<uid_t> real_user_of(pid_t process) {
  const auto user = status_field(process, "Uid:");
  return user ? std::optional{static_cast<uid_t>(*user)} : std::nullopt;
}

std::string name_of(pid_t process) {
  std::string name;  // may hold line ends of its own
  std::getline(std::ifstream{"/proc/" + std::to_string(process) + "/comm"}, name, '\0');
  if (name.ends_with('\n')) name.pop_back();
  return name;
}

std::string describe_process(pid_t process) {
  return "process " + std::to_string(process) + " (" + name_of(process) + ")";
}

std::optional<std::uint64_t> effective_capabilities(pid_t process) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, process};
  std::array<__user_cap_data_struct, 2> sets{};
  if (::syscall(SYS_capget, &header, sets.data()) != 0) return {};
  return std::uint64_t{sets[1].effective} << 32 | sets[0].effective;
}

std::uint64_t network_namespace() { return inode_of("/proc/self/ns/net"); }

std::uint64_t pid_namespace() { return inode_of("/proc/self/ns/pid"); }

std::size_t heap_in_use() {
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

std::vector<int> open_descriptors() {
  std::vector<int> all;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    all.push_back(std::stoi(entry.path().filename()));
  }
  std::erase_if(all,
                [](int number) { return ::fcntl(number, F_GETFD) < 0; });  // the directory's own
  std::ranges::sort(all);
  return all;
}

}  // namespace spindrift::os
