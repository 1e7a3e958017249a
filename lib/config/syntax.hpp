// A syntax says how a value is written. It is the same on the command line and in TOML.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/quantity.hpp"

namespace spindrift::config {

/// This is how TOML may give a value.
enum class Form : std::uint8_t {
  single,
  list,    // Its items are read one by one.
  joined,  // A list or a table is read as one text with commas.
};

template <class Value>
struct Syntax {
  /// A message about a bad value says that it expected this.
  std::string accepted;
  /// Returns nothing for a bad value, or throws BadValue to say more.
  std::function<std::optional<Value>(const std::string&)> parse;
  Form form = Form::single;
  /// Only a syntax that has this can show its default in `--help`.
  std::function<std::string(const Value&)> print{};
};

std::string lower_case(std::string text);
/// Returns "a, b or c".
std::string one_of(std::vector<std::string> choices);
/// Returns at least one item, without the spaces around each.
std::vector<std::string> items_of(std::string_view text, char separator = ',');

/// `parse` returns an optional, which is empty for a bad value.
template <class Parse>
auto parsed(std::string accepted, Parse parse, Form form = Form::single) {
  using Value = typename std::invoke_result_t<Parse, const std::string&>::value_type;
  return Syntax<Value>{std::move(accepted), std::move(parse), form};
}

template <class Value>
using Choices = std::vector<std::pair<std::string, Value>>;

enum class Case : std::uint8_t { any, lower };

template <class Value>
Syntax<Value> choice(const Choices<Value>& choices, Case letters = Case::any) {
  using Choice = std::pair<std::string, Value>;
  std::vector<std::string> names;
  std::ranges::transform(choices, std::back_inserter(names), &Choice::first);
  const auto parse = [=](const std::string& text) {
    const auto found =
        std::ranges::find(choices, letters == Case::any ? lower_case(text) : text, &Choice::first);
    return found != choices.end() ? std::optional{found->second} : std::nullopt;
  };
  const auto print = [=](const Value& value) {
    return std::ranges::find(choices, value, &Choice::second)->first;
  };
  return {one_of(names), parse, Form::single, print};
}

Syntax<bool> boolean();
Syntax<std::uint64_t> number(std::uint64_t min, std::uint64_t max);
/// The bounds are written as a user would write them.
Syntax<Duration> time(const char* min, const char* max);
Syntax<double> percentage();
Syntax<std::string> any_text();
/// A name that starts with "--" is refused, since it is more likely the next option.
Syntax<std::string> name(const char* accepted);
Syntax<std::string> output_file();

}  // namespace spindrift::config
