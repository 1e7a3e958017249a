// Reading TOML into tables that have keys. Every mistake is a UsageError that gives the line.
#pragma once

#include <toml++/toml.h>

#include <string>

#include "config/keys.hpp"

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
  /// Of a key written as [[name]].
  const toml::array& tables_in(const toml::key& name, const toml::node& value) const;

 private:
  std::string path_;
  std::string text_;
  toml::table top_;
};

/// A number means the same with quotes or without.
std::string text_of(const toml::node& value);
std::string joined_text_of(const toml::node& value);

/// What else a message about an unknown key should say.
struct Guidance {
  std::string hint{};
  std::vector<std::string> tables{};
};

template <class Table>
void read_key(const Keys<Table>& keys, Table& table, const std::string& name,
              const toml::node& value, const std::string& origin, const Guidance& guidance = {}) {
  const auto key = std::ranges::find(keys, name, &Key<Table>::name);
  if (key == keys.end()) {
    std::vector<std::string> names;
    std::ranges::transform(keys, std::back_inserter(names), &Key<Table>::name);
    std::ranges::copy(guidance.tables, std::back_inserter(names));
    throw UsageError{fmt::format("{}: unknown key {:?}{}; expected {}", origin, name, guidance.hint,
                                 one_of(names))};
  }
  table.origins.add(name, fmt::format("{}: {}", origin, name));
  if (key->form == Form::joined) return key->apply(table, joined_text_of(value));
  if ((key->form == Form::list) != value.is_array() || value.is_table())
    table.origins.refuse(name, fmt::format("bad value {:?}", text_of(value)), key->accepted);
  if (key->form == Form::single) return key->apply(table, text_of(value));
  for (const toml::node& item : *value.as_array()) key->apply(table, text_of(item));
}

}  // namespace spindrift::config
