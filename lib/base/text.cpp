#include "base/text.hpp"

#include <array>
#include <bit>

namespace spindrift {
namespace {

/// Of the first character. 0 if it cannot be shown.
std::size_t size_of_shown(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return first >= ' ' && first != 0x7f ? 1 : 0;
  const auto size = static_cast<std::size_t>(std::countl_one(first));
  if (size < 2 || size > 4 || size > text.size()) return 0;
  char32_t code = first & (0x7fU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<char32_t, 3> least{0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= least[size - 2] && code <= 0x10ffff && !is_surrogate ? size : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string shown;
  while (!text.empty()) {
    const std::size_t size = size_of_shown(text);
    const auto byte = static_cast<unsigned char>(text.front());
    shown += size > 0 ? std::string{text.substr(0, size)}
                      : std::string{'\\', 'x', digits[byte >> 4], digits[byte & 0xf]};
    text.remove_prefix(size > 0 ? size : 1);
  }
  return shown;
}

}  // namespace spindrift
