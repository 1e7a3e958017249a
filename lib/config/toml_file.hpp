// This reads TOML by a schema. Every mistake is a UsageError that gives the line.
#pragma once

#include <toml++/toml.h>

#include <string>

#include "config/origins.hpp"
#include "config/setting.hpp"

namespace spindrift::config {

/// `what` says how the file was named, such as "--config".
std::string read_text_file(const std::string& path, const std::string& what);

class TomlFile {
 public:
  TomlFile(std::string path, const std::string& what);

  const std::string& text() const { return text_; }
  const toml::table& top() const { return top_; }
  std::string origin(const toml::source_region& source) const;

  /// Call first, because a later version's keys are unknown here.
  void require_version(int version) const;
  /// Returns the tables of a key that is written as [[name]].
  const toml::array& tables_in(const toml::key& name, const toml::node& value) const;

 private:
  std::string path_;
  std::string text_;
  toml::table top_;
};

/// Settings read text, so that a value means the same with quotes, without, and as an option.
std::string text_of(const toml::node& value);
std::string joined_text_of(const toml::node& value);

/// A message about an unknown key also says this.
struct Guidance {
  std::string hint{};
  std::vector<std::string> tables{};
};

/// The table has `origins`.
template <class Table>
void read_key(const Schema<Table>& schema, Table& table, const std::string& key,
              const toml::node& value, const std::string& origin, const Guidance& guidance = {}) {
  const Setting<Table>* setting = find_key(schema, key);
  if (setting == nullptr) {
    std::vector<std::string> keys;
    std::ranges::transform(schema, std::back_inserter(keys), &Label::key);
    std::ranges::copy(guidance.tables, std::back_inserter(keys));
    throw UsageError{fmt::format("{}: unknown key {:?}{}; expected {}", origin, key, guidance.hint,
                                 one_of(keys))};
  }
  table.origins.add(key, fmt::format("{}: {}", origin, key));
  const auto apply = [&](const std::string& text) {
    setting->apply(table, text, table.origins.of(key));
  };
  if (setting->form == Form::joined) return apply(joined_text_of(value));
  if ((setting->form == Form::list) != value.is_array() || value.is_table())
    table.origins.refuse(key, fmt::format("bad value {:?}", text_of(value)), setting->accepted);
  if (setting->form == Form::single) return apply(text_of(value));
  for (const toml::node& item : *value.as_array()) apply(text_of(item));
}

}  // namespace spindrift::config
