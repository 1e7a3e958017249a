// Keys of the tables in configurations and scenarios.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/bad_value.hpp"
#include "config/usage_error.hpp"
#include "config/values.hpp"

namespace spindrift::config {

/// Where each key of a table was given, for messages about it.
class Origins {
 public:
  Origins() = default;
  explicit Origins(std::string table) : table_(std::move(table)) {}

  void add(const std::string& key, std::string origin) { keys_[key] = std::move(origin); }
  bool has(const std::string& key) const { return keys_.contains(key); }
  // These throw UsageError.
  [[noreturn]] void refuse(const std::string& key, const BadValue& mistake) const {
    throw UsageError{(has(key) ? keys_.at(key) : table_) + ": " + mistake.what()};
  }
  [[noreturn]] void refuse(const std::string& key, const std::string& problem,
                           const std::string& expected) const {
    refuse(key, BadValue{problem, expected});
  }

 private:
  std::string table_;
  std::map<std::string, std::string> keys_;
};

enum class Form : std::uint8_t {
  single,
  list,    // its items come one by one
  joined,  // a text, or a list or a table that comes as one, with commas
};

/// A table has `origins`.
template <class Table>
struct Key {
  std::string name;
  std::string accepted;
  /// Returns false if the value is not among those accepted, or throws BadValue to say more.
  std::function<bool(Table&, const std::string&)> read;
  Form form = Form::single;

  /// Throws UsageError.
  void apply(Table& table, const std::string& text) const {
    try {
      if (!read(table, text)) throw BadValue{fmt::format("bad value {:?}", text), accepted};
    } catch (const BadValue& mistake) {
      table.origins.refuse(name, mistake);
    }
  }
};

template <class Table>
using Keys = std::vector<Key<Table>>;

// In these, `field` picks the member out of the table.

template <class Table, class Value>
Key<Table> choice_key(const char* name, auto field, const Choices<Value>& choices) {
  return {name, names_of(choices), [=](Table& table, const std::string& text) {
            return read_choice(std::invoke(field, table), choices, text);
          }};
}

template <class Table>
Key<Table> switch_key(const char* name, auto field) {
  return choice_key<Table, bool>(name, field, {{"true", true}, {"false", false}});
}

template <class Table>
Key<Table> number_key(const char* name, auto field, std::uint64_t least, std::uint64_t most) {
  return {name, fmt::format("a number from {} to {}", least, most),
          [=](Table& table, const std::string& text) {
            const auto value = parse_count(text);
            auto& into = std::invoke(field, table);
            into = static_cast<std::remove_reference_t<decltype(into)>>(value.value_or(0));
            return value && *value >= least && *value <= most;
          }};
}

/// The bounds are written as a user would write them.
template <class Table>
Key<Table> time_key(const char* name, auto field, const char* least, const char* most) {
  return {
      name,
      fmt::format("a time from {} to {} with its unit (ns, us, ms, s), such as 20us", least, most),
      [=](Table& table, const std::string& text) {
        const auto value = parse_duration(text);
        std::invoke(field, table) = value.value_or(Duration{});
        return value && value >= parse_duration(least) && value <= parse_duration(most);
      }};
}

/// `parse` gives nothing for a bad value.
template <class Table>
Key<Table> parsed_key(const char* name, auto field, const char* accepted, auto parse,
                      Form form = Form::single) {
  return {name, accepted,
          [=](Table& table, const std::string& text) {
            const auto parsed = parse(text);
            if (!parsed) return false;
            const auto& value = *parsed;
            std::invoke(field, table) = value;
            return true;
          },
          form};
}

}  // namespace spindrift::config
