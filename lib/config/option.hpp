#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/bad_value.hpp"
#include "base/quantity.hpp"
#include "config/usage_error.hpp"

namespace spindrift::config {

/// Of an option that takes no value on the command line.
inline constexpr const char* switch_placeholder = "on|off";

/// Names and values, which give the same options again in another process.
using Typed = std::vector<std::pair<std::string, std::string>>;

template <class Options>
struct Option {
  std::string name;
  std::string placeholder;
  std::string meaning;
  std::string accepted;
  /// Returns false if the value is not among those accepted, or throws BadValue to say more.
  std::function<bool(Options&, const std::string&)> read;
  /// Rewrites a value that would mean something else in another process.
  std::string (*settle)(const std::string&) = nullptr;

  /// Throws UsageError for a bad value.
  void apply(Options& options, const std::string& typed) const {
    const std::string value = settle != nullptr ? settle(typed) : typed;
    try {
      if (!read(options, value)) throw BadValue{fmt::format("bad value {:?}", value), accepted};
    } catch (const BadValue& mistake) {
      throw UsageError{fmt::format("{}: {}", name, mistake.what())};
    }
    options.typed.emplace_back(name, value);
  }
};

template <class Options>
Option<Options> count_option(const char* name, const char* meaning, std::uint32_t least,
                             std::uint32_t most, auto field_of) {
  return {name, "N", meaning, fmt::format("a number from {} to {}", least, most),
          [=](Options& options, const std::string& text) {
            const auto count = parse_count(text);
            std::invoke(field_of, options) = static_cast<std::uint32_t>(count.value_or(0));
            return count && *count >= least && *count <= most;
          }};
}

/// Applies the option of that name, which must be one of `all`.
template <class Options>
void apply_named(const std::vector<Option<Options>>& all, Options& options, const std::string& name,
                 const std::string& value) {
  std::vector<std::string> names;
  for (const Option<Options>& option : all) {
    if (option.name == name) return option.apply(options, value);
    names.push_back(option.name);
  }
  throw UsageError{
      fmt::format("unknown option {:?}; expected one of {}", name, fmt::join(names, ", "))};
}

}  // namespace spindrift::config
