#include "config/toml_file.hpp"

#include <fmt/ranges.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "config/toml_nesting.hpp"

namespace spindrift::config {

std::string read_text_file(const std::string& path, const std::string& what) {
  constexpr std::size_t max_file = 1 << 20;
  std::string text(max_file + 1, '\0');
  std::ifstream file{path, std::ios::binary};
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) {
    throw UsageError{fmt::format("{}: cannot read {:?} ({}); expected a TOML or text file", what,
                                 path, std::strerror(errno))};
  }
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.size() > max_file || text.find('\0') != std::string::npos) {
    throw UsageError{fmt::format(
        "{}:1: this is UTF-16, or not text, or too long; expected up to 1 MiB in UTF-8", path)};
  }
  return text;
}

TomlFile::TomlFile(std::string path, const std::string& what)
    : path_(std::move(path)), text_(read_text_file(path_, what)) {
  if (const auto line = line_nested_too_deeply(text_)) {
    throw UsageError{
        fmt::format("{0}:{1}: nested too deeply; expected at most {2} parts in a key, {3} dots in "
                    "all keys, and {2} levels of brackets and braces",
                    path_, *line, max_toml_nesting, max_toml_dots)};
  }
  try {
    top_ = toml::parse(text_);
  } catch (const toml::parse_error& error) {
    throw UsageError{
        fmt::format("{}: {}; expected TOML in UTF-8, with quotes around words and units, as in "
                    "rate = \"10G\"",
                    origin(error.source()), error.description())};
  }
}

std::string TomlFile::origin(const toml::source_region& source) const {
  return fmt::format("{}:{}", path_, std::max(source.begin.line, 1U));
}

void TomlFile::require_version(int version) const {
  const auto given = top_.find("version");
  if (given == top_.end()) {
    throw UsageError{
        fmt::format("{}:1: no version; expected `version = {}` at the top", path_, version)};
  }
  if (text_of(given->second) != std::to_string(version)) {
    throw UsageError{fmt::format("{}: version: bad value {:?}; expected {}",
                                 origin(given->first.source()), text_of(given->second), version)};
  }
}

const toml::array& TomlFile::tables_in(const toml::key& name, const toml::node& value) const {
  if (value.is_array_of_tables()) return *value.as_array();
  throw UsageError{
      fmt::format("{0}: {1}: not a list of tables; expected [[{1}]], in double brackets",
                  origin(name.source()), name.str())};
}

std::string text_of(const toml::node& value) {
  if (const auto* text = value.as_string()) return text->get();
  if (const auto* number = value.as_integer()) return std::to_string(number->get());
  if (const auto* number = value.as_floating_point()) return fmt::format("{:#}", number->get());
  std::ostringstream printed;
  value.visit([&](const auto& concrete) { printed << concrete; });
  return printed.str();
}

std::string joined_text_of(const toml::node& value) {
  std::vector<std::string> parts;
  if (const auto* table = value.as_table()) {
    for (const auto& [name, item] : *table) {
      if (name == "name") {
        parts.insert(parts.begin(), text_of(item));
      } else {
        parts.push_back(fmt::format("{}={}", name.str(), text_of(item)));
      }
    }
  } else if (const auto* list = value.as_array()) {
    for (const toml::node& item : *list) {
      if (const auto* row = item.as_array()) {
        for (const toml::node& cell : *row) parts.push_back(text_of(cell));
      } else {
        parts.push_back(text_of(item));
      }
    }
  } else {
    return text_of(value);
  }
  return fmt::format("{}", fmt::join(parts, ","));
}

}  // namespace spindrift::config
