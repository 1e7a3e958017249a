#include "sim/memory_limits.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

namespace spindrift::sim {
namespace {

namespace fs = std::filesystem;

/// Version 1 writes a number above this for a group without a limit.
constexpr std::int64_t no_limit = std::int64_t{1} << 62;
/// This part of a group's limit is left for page tables and the kernel's other memory.
constexpr int kernel_divisor = 64;

/// Sums the lines that start with those names. Returns nothing if there is no such line.
std::optional<std::int64_t> sum_in(const fs::path& path, const std::vector<std::string>& names) {
  std::optional<std::int64_t> sum;
  std::ifstream file{path};
  for (std::string line; std::getline(file, line);) {
    std::string name;
    std::int64_t value = 0;
    if (std::istringstream{line} >> name >> value && std::ranges::count(names, name) > 0)
      sum = sum.value_or(0) + value;
  }
  return sum;
}

}  // namespace

MemoryLimits::MemoryLimits() {
  std::ifstream memberships{"/proc/self/cgroup"};
  for (std::string number, controllers, own; std::getline(memberships, number, ':') &&
                                             std::getline(memberships, controllers, ':') &&
                                             std::getline(memberships, own);) {
    if (controllers.empty()) {
      // Past the second, a group is not killed, but all but stopped.
      for (const char* limit_file : {"memory.max", "memory.high"})
        add_groups("/sys/fs/cgroup", own, limit_file, {"anon", "shmem"});
    } else if (("," + controllers + ",").find(",memory,") != std::string::npos) {
      add_groups("/sys/fs/cgroup/memory", own, "memory.limit_in_bytes",
                 {"total_rss", "total_shmem"});
    }
  }
}

/// A container may see its own group at the root, and nothing at the path that the kernel gives.
void MemoryLimits::add_groups(const fs::path& root, fs::path own, const char* limit_file,
                              const std::vector<std::string>& uses) {
  for (;; own = own.parent_path()) {
    const fs::path directory = root / own.relative_path();
    if (std::int64_t limit = 0; std::ifstream{directory / limit_file} >> limit && limit < no_limit)
      groups_.push_back({directory / "memory.stat", uses, limit - limit / kernel_divisor});
    if (!own.has_relative_path()) return;
  }
}

MemoryLimits::Headroom MemoryLimits::headroom() const {
  const auto kilobytes = sum_in("/proc/meminfo", {"MemAvailable:"});
  Headroom nearest{kilobytes ? *kilobytes * 1024 : no_limit, "this machine"};
  for (const Group& group : groups_) {
    const std::int64_t left = group.limit - sum_in(group.statistics, group.uses).value_or(0);
    if (left < nearest.bytes) nearest = {left, "its control group"};
  }
  return nearest;
}

}  // namespace spindrift::sim
