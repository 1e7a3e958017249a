#include "config/toml_nesting.hpp"

#include <algorithm>
#include <string>
#include <utility>

namespace spindrift::config {
namespace {

/// Of the string that `text` starts with, quotes included. One that never ends takes all.
std::size_t size_of_string(std::string_view text) {
  const char quote = text.front();
  const bool is_multi_line = text.starts_with(std::string(3, quote));
  const std::string_view delimiter = text.substr(0, is_multi_line ? 3 : 1);
  for (std::size_t at = delimiter.size(); at < text.size(); ++at) {
    if (quote == '"' && text[at] == '\\') {
      ++at;
    } else if (text.substr(at).starts_with(delimiter)) {
      // The contents of a multi-line string may end in quotes.
      return is_multi_line ? std::min(text.find_first_not_of(quote, at), text.size()) : at + 1;
    }
  }
  return text.size();
}

}  // namespace

// Text that is not TOML may mislead this, but only past the place at which the parser gives up.
std::optional<std::size_t> line_nested_too_deeply(std::string_view toml) {
  int open = 0;
  int parts = 1;
  int dots = 0;
  for (std::size_t at = 0; at < toml.size(); ++at) {
    switch (toml[at]) {
      case '"':
      case '\'': at += size_of_string(toml.substr(at)) - 1; break;
      case '#': at = std::min(toml.find('\n', at), toml.size()) - 1; break;
      case '[':
      case '{': ++open; break;
      case ']':
      case '}': --open; break;
      case '.': ++parts; break;
      case '=': dots += std::exchange(parts, 1) - 1; break;
      case ',':
      case '\n': parts = 1; break;
      default: break;
    }
    if (std::max(open, parts) > max_toml_nesting || dots > max_toml_dots)
      return std::ranges::count(toml.substr(0, at), '\n') + 1;
  }
  return {};
}

}  // namespace spindrift::config
