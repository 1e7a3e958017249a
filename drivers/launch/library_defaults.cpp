#include "launch/library_defaults.hpp"

#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "provider/shim/shim.hpp"

namespace spindrift::launch {
namespace {

std::string value_or(const char* variable, const std::string& otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

bool has_line(const std::string& path, auto&& matches) {
  std::ifstream file{path};
  for (std::string line; std::getline(file, line);) {
    if (matches(line)) return true;
  }
  return false;
}

/// NCCL takes all that comes before the `=` for the name, spaces too.
bool is_in_nccl_files(const std::string& variable) {
  const auto sets_it = [&](const std::string& line) { return line.starts_with(variable + '='); };
  return has_line(value_or("NCCL_CONF_FILE", value_or("HOME", "") + "/.nccl.conf"), sets_it) ||
         has_line("/etc/nccl.conf", sets_it);
}

/// Open MPI takes `NAME = VALUE` and `--mca NAME VALUE`.
bool is_in_open_mpi_files(const std::string& variable) {
  const std::string name = variable.substr(std::string_view{"OMPI_MCA_"}.size());
  const auto sets_it = [&](const std::string& line) {
    std::istringstream words{line.substr(0, line.find('='))};
    std::string word;
    if (words >> word && (word == "--mca" || word == "-mca")) words >> word;
    return word == name;
  };
  std::istringstream paths{value_or("OMPI_MCA_mca_base_param_files",
                                    value_or("HOME", "") + "/.openmpi/mca-params.conf")};
  for (std::string path; std::getline(paths, path, ',');) {
    if (has_line(path, sets_it)) return true;
  }
  return false;
}

struct Default {
  const char* variable;
  const char* value;
  bool (*is_in_files)(const std::string& variable) = nullptr;
};

/// Each changes only what one library prefers when it is left to choose, and names no device.
constexpr std::array<Default, 5> defaults{{
    // This is the priority that Open MPI gives UCX's one-sided calls on ConnectX. Elsewhere it puts
    // libfabric's ofi_rxd first, whose fetching atomics hang after any transfer of two packets.
    {"OMPI_MCA_osc_ucx_priority", "60", is_in_open_mpi_files},
    // MPICH does without libfabric's atomics over verbs anyway, yet prefers `sockets` for having
    // them. Its other spellings of this name overrule this one.
    {"MPICH_CH4_OFI_ENABLE_ATOMICS", "0"},
    // This is the proxy, the only type that is not for ConnectX. Left to choose on another device,
    // NCCL 2.28.7 to 2.29.3 chooses none, and follows a pointer that stands for that.
    {"NCCL_GIN_TYPE", "2", is_in_nccl_files},
    // NCCL takes all devices that are not on PCI for one adapter's ports, and fuses them into one
    // that its own topology then leaves out.
    {"NCCL_NET_MERGE_LEVEL", "LOC", is_in_nccl_files},
    // The shim gives this as a default too, but a program's own defaults would hide that.
    {"ASAN_OPTIONS", shim::asan_options},
}};

}  // namespace

Variables library_defaults() {
  Variables variables;
  for (const auto& [variable, value, is_in_files] : defaults) {
    if (const char* own = std::getenv(variable)) {
      variables.emplace_back(variable, own);
    } else if (is_in_files == nullptr || !is_in_files(variable)) {
      variables.emplace_back(variable, value);
    }
  }
  return variables;
}

}  // namespace spindrift::launch
