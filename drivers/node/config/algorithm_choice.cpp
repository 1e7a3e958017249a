#include "node/config/algorithm_choice.hpp"

#include <fmt/ranges.h>

#include <dlfcn.h>

#include "base/bad_value.hpp"
#include "congestion/catalogue.hpp"
#include "congestion/plugin.hpp"

namespace spindrift::node {
namespace {

/// Returns the name, and then each parameter. A plug-in's directory may have commas of its own.
std::vector<std::string> parts_of(const std::string& choice) {
  const std::size_t slash = choice.rfind('/', choice.find('='));
  const std::size_t start = slash == std::string::npos ? 0 : slash;
  std::vector<std::string> parts = config::items_of(choice.substr(start));
  parts.front().insert(0, choice, 0, start);
  return parts;
}

congestion::Algorithm load_plugin(const std::string& path,
                                  const congestion::Arguments::List& arguments) {
  if (!path.starts_with('/'))
    throw BadValue{fmt::format("{:?} is a relative path", path), "an absolute one"};
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw BadValue{fmt::format("cannot load the plug-in: {:?}", ::dlerror()),
                   "a shared library built with spindrift_cc.h"};
  }
  const auto* plugin = static_cast<const spindrift_cc_algorithm*>(::dlsym(library, "spindrift_cc"));
  if (plugin == nullptr) {
    throw BadValue{fmt::format("{:?} does not export the symbol spindrift_cc", path),
                   "`const struct spindrift_cc_algorithm spindrift_cc`, as in spindrift_cc.h"};
  }
  return congestion::adapt_plugin(*plugin, arguments);
}

}  // namespace

std::string accepted_algorithms() {
  std::vector<std::string> names = congestion::algorithm_names();
  names.emplace_back("a plug-in's path");
  return config::one_of(names);
}

bool names_plugin(const std::string& choice) {
  const std::string name = parts_of(choice).front();
  return name.find('/') != std::string::npos || name.ends_with(".so");
}

std::string anchored(const std::string& choice, const std::filesystem::path& directory) {
  if (!names_plugin(choice)) return choice;
  std::vector<std::string> items = parts_of(choice);
  items.front() = directory / items.front();
  return fmt::format("{}", fmt::join(items, ","));
}

congestion::Algorithm choose_algorithm(const std::string& choice) {
  const std::vector<std::string> items = parts_of(choice);
  congestion::Arguments::List arguments;
  for (const std::string& item : std::span{items}.subspan(1)) {
    const std::vector<std::string> sides = config::items_of(item, '=');
    if (sides.size() != 2)
      throw BadValue{fmt::format("bad parameter {:?}", item),
                     "NAME=VALUE, as in swift,target=25us"};
    arguments.emplace_back(sides.front(), sides.back());
  }
  if (names_plugin(choice)) return load_plugin(items.front(), arguments);
  if (auto found = congestion::find_algorithm(config::lower_case(items.front()), arguments))
    return *found;
  throw BadValue{fmt::format("bad value {:?}", items.front()), accepted_algorithms()};
}

}  // namespace spindrift::node
