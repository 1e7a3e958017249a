#include "config/syntax.hpp"

#include <fmt/ranges.h>

#include <cctype>

namespace spindrift::config {

std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::string one_of(std::vector<std::string> choices) {
  if (choices.size() < 2) return choices.empty() ? "none" : choices.front();
  const std::string last = std::move(choices.back());
  choices.pop_back();
  return fmt::format("{} or {}", fmt::join(choices, ", "), last);
}

std::vector<std::string> items_of(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    items.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

Syntax<bool> boolean() { return choice<bool>({{"true", true}, {"false", false}}); }

Syntax<std::uint64_t> number(std::uint64_t min, std::uint64_t max) {
  return {fmt::format("a number from {} to {}", min, max),
          [=](const std::string& text) {
            const auto value = parse_count(text);
            return value && *value >= min && *value <= max ? value : std::nullopt;
          },
          Form::single, [](std::uint64_t value) { return std::to_string(value); }};
}

Syntax<Duration> time(const char* min, const char* max) {
  return {fmt::format("a time from {} to {} with its unit (ns, us, ms, s), such as 20us", min, max),
          [=](const std::string& text) {
            const auto value = parse_duration(text);
            const bool is_within = value >= parse_duration(min) && value <= parse_duration(max);
            return is_within ? value : std::nullopt;
          }};
}

Syntax<double> percentage() {
  return {"a percentage from 0% to 100%, such as 1% or 0.5%", parse_percentage};
}

Syntax<std::string> any_text() {
  return {"a text", [](const std::string& text) { return text; }};
}

Syntax<std::string> name(const char* accepted) {
  return {accepted, [](const std::string& text) {
            return !text.empty() && !text.starts_with("--") ? std::optional{text} : std::nullopt;
          }};
}

Syntax<std::string> output_file() { return name("the name of a file to write"); }

}  // namespace spindrift::config
