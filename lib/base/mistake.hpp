// A refusal that a person has to debug carries its reason, for the program's standard error. One
// that programs provoke on purpose, to find a limit or a feature, is a plain errno: see
// refusal.hpp.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>

namespace spindrift {

class Mistake : public std::system_error {
 public:
  Mistake(int error, const std::string& reason)
      : std::system_error(error, std::generic_category(), reason), reason_(reason) {}

  /// It names the value that was wrong, and what would work.
  const char* reason() const { return reason_.what(); }

 private:
  std::runtime_error reason_;  // Unlike a string, this is copied without throwing.
};

inline std::string in_hex(std::uint64_t value) {
  std::array<char, 16> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value, 16).ptr;
  return std::string{"0x"}.append(digits.begin(), end);
}

/// Joins strings and integers. What runs inside applications does without fmt, which would bring
/// the shared C++ library along.
template <class... Parts>
std::string concatenate(const Parts&... parts) {
  std::string text;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(+part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

[[noreturn, gnu::cold]] void fail_because(int error, const auto&... reason) {
  throw Mistake{error, concatenate(reason...)};
}

}  // namespace spindrift
