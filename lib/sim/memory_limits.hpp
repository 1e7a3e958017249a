#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace spindrift::sim {

/// At these limits the kernel kills a process rather than refusing it memory: the machine's
/// size, and those of this process's control group and the groups above it.
class MemoryLimits {
 public:
  MemoryLimits();

  struct Headroom {
    std::int64_t bytes;
    const char* whose;
  };
  /// Returns the room under the nearest. Caches that the kernel can drop count as free, and swap
  /// does not.
  Headroom headroom() const;

 private:
  struct Group {
    std::filesystem::path statistics;
    std::vector<std::string> uses;  // Only the statistics of these names count.
    std::int64_t limit;
  };

  void add_groups(const std::filesystem::path& root, std::filesystem::path own,
                  const char* limit_file, const std::vector<std::string>& uses);

  std::vector<Group> groups_;
};

}  // namespace spindrift::sim
