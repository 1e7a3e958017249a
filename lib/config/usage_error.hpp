#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

namespace spindrift::config {

/// This is a mistake on the command line or in a configuration. Its text is the whole message.
class UsageError : public std::runtime_error {
 public:
  explicit UsageError(std::string text) : std::runtime_error(on_one_line(std::move(text))) {}

 private:
  /// It may quote what the user gave.
  static std::string on_one_line(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char each) { return each < ' '; }, ' ');
    return text;
  }
};

inline void refuse_if(bool is_wrong, const std::string& option, const char* reason) {
  if (is_wrong) throw UsageError{option + ": " + reason};
}

}  // namespace spindrift::config
