// libFuzzer's entry. SPINDRIFT_FUZZ names the target.
#include <sys/mman.h>

#include <cstdlib>

#include "fuzz/targets.hpp"
#include "node/config/config.hpp"
#include "os/descriptor.hpp"

namespace spindrift::fuzz {
namespace {

void configuration(Input input) {
  const std::string text{input.begin(), input.end()};
  if (text.find(".so") != std::string::npos) return;  // a plug-in would be run
  const os::Descriptor file{::memfd_create("configuration", 0)};
  os::write_all(file.get(), text);
  node::DaemonOptions options;
  options.file = os::path_of(file.get());
  try {
    node::load_config(options);
  } catch (const config::UsageError& error) {
    if (std::string_view{error.what()}.find('\n') != std::string_view::npos)
      throw std::logic_error("a complaint is more than one line");
  }
}

Target chosen_target() {
  const char* variable = std::getenv("SPINDRIFT_FUZZ");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name == "config") return {name, configuration};
  const auto* found = std::ranges::find(targets, name, &Target::name);
  if (found == targets.end()) throw std::invalid_argument("SPINDRIFT_FUZZ names no target");
  return *found;
}

}  // namespace
}  // namespace spindrift::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int LLVMFuzzerTestOneInput(const std::uint8_t* data,
                                                                     std::size_t size) {
  static const spindrift::fuzz::Target target = spindrift::fuzz::chosen_target();
  target.run({data, size});
  return 0;
}
