#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace spindrift::os {

/// 0 if it cannot be seen from here.
pid_t parent_of(pid_t process);
/// The process, its parent, and so on, as far as /proc tells.
std::vector<pid_t> lineage_of(pid_t process);
std::optional<uid_t> real_user_of(pid_t process);
/// Empty if it cannot be seen from here.
std::string name_of(pid_t process);
/// "process 42 (sleep)"
std::string describe_process(pid_t process);
/// A bit for each. 0 is this process.
std::optional<std::uint64_t> effective_capabilities(pid_t process);
/// A number that differs between the network namespaces that exist, or 0 without /proc.
std::uint64_t network_namespace();
/// The same for the namespaces of process ids.
std::uint64_t pid_namespace();
/// In bytes.
std::size_t heap_in_use();
/// This process's, in rising order.
std::vector<int> open_descriptors();

/// Whether the user is root or this process's own, who could read its memory anyway.
inline bool is_operator(uid_t user) { return user == 0 || user == ::geteuid(); }

}  // namespace spindrift::os
