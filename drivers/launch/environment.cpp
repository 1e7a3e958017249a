#include "launch/environment.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "abi/requests.hpp"
#include "launch/library_defaults.hpp"
#include "node/run_directory.hpp"
#include "os/error.hpp"

namespace spindrift::launch {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view shim_file = "libspindrift-shim.so";
constexpr std::string_view efa_file = "libspindrift-efa.so";
constexpr std::string_view provider_stem = "libspindrift";
constexpr std::string_view provider_file = "libspindrift-rdmav34.so";

fs::path find_library(std::string_view file, const char* in_build_tree) {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = (here / SPINDRIFT_LIBRARIES / file).lexically_normal();
  for (const fs::path& path : {installed, (here / in_build_tree / file).lexically_normal()}) {
    if (!fs::exists(path)) continue;
    if (path.string().find_first_of(" :;") != std::string::npos) {
      throw std::runtime_error(
          fmt::format("cannot preload from {}; expected a path with no space, colon or semicolon",
                      path.parent_path().string()));
    }
    return path;
  }
  throw std::runtime_error(fmt::format("{} is missing; install again", installed.string()));
}

struct Preloads {
  std::vector<std::string> others;
  bool has_shim = false;
};

Preloads read_preloads() {
  const char* value = std::getenv("LD_PRELOAD");
  std::string list = value != nullptr ? value : "";
  std::ranges::replace(list, ':', ' ');
  std::istringstream entries{list};
  Preloads preloads;
  for (std::string entry; entries >> entry;) {
    if (entry.ends_with(shim_file)) {
      preloads.has_shim = true;
    } else {
      preloads.others.push_back(entry);
    }
  }
  return preloads;
}

bool is_efa(const std::string& preload) { return preload.ends_with(efa_file); }

std::string joined(const std::vector<std::string>& paths) {
  return fmt::format("{}", fmt::join(paths, ":"));
}

}  // namespace

Variables client_variables(const fs::path& run_directory, Guise guise) {
  node::refuse_if_planted(run_directory / abi::socket_name);
  std::vector<std::string> preloads = read_preloads().others;
  std::erase_if(preloads, is_efa);
  if (guise == Guise::efa) preloads.push_back(find_library(efa_file, "../../drivers/provider/efa"));
  preloads.push_back(find_library(shim_file, "../../drivers/provider/shim"));
  const fs::path provider = find_library(provider_file, "../../drivers/provider/verbs");
  Variables variables{{abi::run_directory_variable, run_directory},
                      {"SYSFS_PATH", node::sysfs_root(run_directory)},
                      {"RDMAV_DRIVERS", provider.parent_path() / provider_stem},
                      {"LD_PRELOAD", joined(preloads)}};
  std::ranges::move(library_defaults(), std::back_inserter(variables));
  return variables;
}

Guise present_guise() {
  return std::ranges::any_of(read_preloads().others, is_efa) ? Guise::efa : Guise::own;
}

fs::path xdp_program() { return find_library("spindrift-steer.o", "../../drivers/net/af_xdp"); }

fs::path engine_library() {
  return find_library("libspindrift-engine.so", "../../drivers/node/in_process");
}

void leave_shim(char** arguments) {
  const Preloads preloads = read_preloads();
  if (!preloads.has_shim) return;
  ::setenv("LD_PRELOAD", joined(preloads.others).c_str(), 1);
  ::unsetenv("SYSFS_PATH");
  ::unsetenv("RDMAV_DRIVERS");
  os::check(::execv(fs::read_symlink("/proc/self/exe").c_str(), arguments), "cannot restart");
}

}  // namespace spindrift::launch
