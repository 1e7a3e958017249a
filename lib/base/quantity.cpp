#include "base/quantity.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string>
#include <utility>

namespace spindrift {
namespace {

struct Unit {
  std::string_view name;
  double factor;
};

struct Quantity {
  double number = 0;
  std::string unit;  // lower case
};

std::optional<Quantity> split(std::string_view text) {
  text = trimmed(text);
  Quantity quantity;

  auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), quantity.number);
  if (error != std::errc{} || !std::isfinite(quantity.number) || quantity.number < 0) return {};
  std::ranges::transform(trimmed(text.substr(static_cast<std::size_t>(rest - text.data()))),
                         std::back_inserter(quantity.unit), [](unsigned char letter) {
                           return static_cast<char>(std::tolower(letter));
                         });
  return quantity;
}

std::optional<double> convert(const std::optional<Quantity>& quantity,
                              std::initializer_list<Unit> units) {
  if (!quantity) return {};
  if (quantity->number == 0 && quantity->unit.empty()) return 0;
  for (const Unit& unit : units) {
    if (unit.name == quantity->unit) return quantity->number * unit.factor;
  }
  return {};
}

}  // namespace

std::string_view trimmed(std::string_view text, std::initializer_list<std::string_view> blanks) {
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view space : blanks) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::optional<std::uint64_t> parse_count(std::string_view text) {
  std::uint64_t count = 0;

  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || rest != text.data() + text.size()) return {};
  return count;
}

std::optional<double> parse_number(std::string_view text) {
  const auto quantity = split(text);
  if (!quantity || !quantity->unit.starts_with('/'))
    return convert(quantity, {{"", 1}, {"%", 0.01}});
  const auto divisor = parse_count(trimmed(std::string_view{quantity->unit}.substr(1)));
  if (!divisor || *divisor == 0) return {};
  return quantity->number / static_cast<double>(*divisor);
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  constexpr double largest = 0x1p53;
  auto quantity = split(text);
  if (!quantity) return {};
  if (quantity->unit.ends_with('b')) {
    quantity->unit.erase(quantity->unit.size() -
                         (quantity->unit.size() == 3 && quantity->unit[1] == 'i' ? 2 : 1));
  }
  const auto bytes = convert(quantity, {{"", 1}, {"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}});
  if (!bytes || *bytes > largest || *bytes != std::floor(*bytes)) return {};
  return static_cast<std::uint64_t>(*bytes);
}

std::optional<Duration> parse_duration(std::string_view text) {
  constexpr double longest = 1e18;  // leaves room to add it to an instant
  // The micro sign and the Greek mu look alike.
  const auto nanoseconds = convert(
      split(text),
      {{"ns", 1}, {"us", 1e3}, {"\u00b5s", 1e3}, {"\u03bcs", 1e3}, {"ms", 1e6}, {"s", 1e9}});
  if (!nanoseconds || *nanoseconds > longest) return {};
  return Duration{std::llround(*nanoseconds)};
}

std::optional<BitRate> parse_rate(std::string_view text) {
  text = trimmed(text);
  auto quantity = split(text);
  if (!quantity || text.ends_with("B/s") || text.ends_with("Bps")) return {};  // bytes, not bits
  for (const std::string_view suffix : {"bit/s", "b/s", "bps", "bit"}) {
    if (quantity->unit.ends_with(suffix)) {
      quantity->unit.erase(quantity->unit.size() - suffix.size());
      break;
    }
  }
  const auto rate = convert(quantity, {{"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"t", 1e12}});
  if (!rate || *rate == 0) return {};
  return BitRate{*rate};
}

std::optional<double> parse_percentage(std::string_view text) {
  const auto fraction = convert(split(text), {{"%", 0.01}});
  if (!fraction || *fraction > 1) return {};
  return fraction;
}

}  // namespace spindrift
