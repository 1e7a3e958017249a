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

namespace spindrift::os {

std::vector<pid_t> lineage_of(pid_t process) {
  std::vector<pid_t> lineage;
  while (process > 0 && std::ranges::count(lineage, process) == 0) {
    lineage.push_back(process);
    std::ifstream status{"/proc/" + std::to_string(process) + "/status"};
    process = 0;
    for (std::string line; process == 0 && std::getline(status, line);) {
      if (line.starts_with("PPid:")) process = std::stoi(line.substr(line.find(':') + 1));
    }
  }
  return lineage;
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

std::uint64_t network_namespace() {
  struct stat status {};
  return ::stat("/proc/self/ns/net", &status) == 0 ? status.st_ino : 0;
}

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
