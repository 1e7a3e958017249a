// A setting is an option, a key of a configuration or a scenario, or both. Its value is read into a
// member of a target, and that member's initialiser is its default.
#pragma once

#include <fmt/ranges.h>

#include <concepts>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/bad_value.hpp"
#include "config/syntax.hpp"
#include "config/usage_error.hpp"

namespace spindrift::config {

/// An option with this placeholder takes no value on the command line, and reads "on".
inline constexpr const char* switch_placeholder = "on|off";

/// A target that has these as `typed` gets each option's name and value, with which another process
/// can make the same target.
using Typed = std::vector<std::pair<std::string, std::string>>;

/// A label is what a user knows a setting by.
struct Label {
  Label(const char* only_key) : key(only_key) {}
  Label(const char* only_option, const char* its_placeholder, const char* its_meaning)
      : Label("", only_option, its_placeholder, its_meaning) {}
  Label(const char* its_key, const char* its_option, const char* its_placeholder,
        const char* its_meaning)
      : key(its_key), option(its_option), placeholder(its_placeholder), meaning(its_meaning) {}

  std::string key;
  std::string option{};
  std::string placeholder{};
  std::string meaning{};  // `--help` shows it, with the default in place of "{}".
};

/// Picks a member of a member out of a target. The expression folds `.*` over the path.
template <auto... Path>
struct Nested {
  auto& operator()(auto& target) const { return (target.*....*Path); }
};
template <auto... Path>
inline constexpr Nested<Path...> nested{};

template <class Target>
struct Setting : Label {
  /// Returns false if the value is not among those accepted, or throws BadValue to say more.
  using Read = std::function<bool(Target&, const std::string&)>;

  /// `field` picks the member out of the target.
  template <class Value, std::invocable<Target&> Field>
  Setting(const Label& label, const Syntax<Value>& syntax, Field field)
      : Setting(label, syntax.accepted, storing(syntax, field), syntax.form) {
    if constexpr (std::is_convertible_v<std::invoke_result_t<Field, Target&>, Value>) {
      if (const std::size_t at = meaning.find("{}"); at != std::string::npos) {
        Target fresh{};
        meaning.replace(at, 2, syntax.print(std::invoke(field, fresh)));
      }
    }
  }

  /// This is for a value that does more than replace one member.
  Setting(const Label& label, std::string its_accepted, Read its_read, Form its_form = Form::single)
      : Label(label),
        accepted(std::move(its_accepted)),
        read(std::move(its_read)),
        form(its_form) {}

  /// Makes the same setting for a target that has the other's as a member.
  template <class Inner>
  Setting(const Setting<Inner>& inner, Inner Target::*member)
      : Setting(
            inner, inner.accepted,
            [member, read_inner = inner.read](Target& target, const std::string& text) {
              return read_inner(target.*member, text);
            },
            inner.form) {
    anchor = inner.anchor;
  }

  /// Throws UsageError for a bad value, with `origin` to say where that was given.
  void apply(Target& target, const std::string& text, const std::string& origin) const {
    try {
      if (!read(target, text)) throw BadValue{fmt::format("bad value {:?}", text), accepted};
    } catch (const BadValue& mistake) {
      throw UsageError{fmt::format("{}: {}", origin, mistake.what())};
    }
  }

  void apply_as_option(Target& target, const std::string& typed) const {
    const std::string text = anchor != nullptr ? anchor(typed) : typed;
    apply(target, text, option);
    if constexpr (requires { target.typed; }) target.typed.emplace_back(option, text);
  }

  std::string accepted;
  Read read;
  Form form;
  /// Rewrites an option's value that would mean something else in another working directory.
  std::string (*anchor)(const std::string&) = nullptr;

 private:
  template <class Value>
  static Read storing(const Syntax<Value>& syntax, auto field) {
    return [field, parse = syntax.parse](Target& target, const std::string& text) {
      std::optional<Value> value = parse(text);
      if (!value) return false;
      auto& member = std::invoke(field, target);
      Value& parsed = *value;
      member = static_cast<std::remove_reference_t<decltype(member)>>(std::move(parsed));
      return true;
    };
  }
};

template <class Target>
using Schema = std::vector<Setting<Target>>;

/// Returns null if there is no such key.
template <class Target>
const Setting<Target>* find_key(const Schema<Target>& schema, std::string_view key) {
  const auto found = std::ranges::find(schema, key, &Label::key);
  return found != schema.end() ? &*found : nullptr;
}

/// Applies the option of that name. Throws UsageError if there is none.
template <class Target>
void apply_named(const Schema<Target>& schema, Target& target, const std::string& option,
                 const std::string& text) {
  std::vector<std::string> options;
  for (const Setting<Target>& setting : schema) {
    if (setting.option == option) return setting.apply_as_option(target, text);
    options.push_back(setting.option);
  }
  throw UsageError{
      fmt::format("unknown option {:?}; expected one of {}", option, fmt::join(options, ", "))};
}

}  // namespace spindrift::config
